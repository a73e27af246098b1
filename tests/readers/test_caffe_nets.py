"""Whole prototxts as people have them: old formats, training nets, untidy text, mistakes."""

from pathlib import Path

import numpy as np
import pytest

from poolbuild import limits
from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir.running import run_graph
from poolbuild.jobs import ReadOptions
from poolbuild.readers.dispatch import read_model
from tests.support.caffe_nets import (
    caffe_source,
    input_layer,
    layer,
    read_net,
    run_net,
    run_opencv,
    write_net,
)

NETS = Path(__file__).parents[1] / "data" / "caffe_nets"
X = input_layer("x", 1, 2, 4, 4)
POOL = layer("Pooling", "x", "y", "pooling_param { kernel_size: 2 stride: 2 }")
CONV = layer("Convolution", "x", "y", "convolution_param { num_output: 2 kernel_size: 1 }")


def ports(model):
    return [[(p.name, p.node.shape) for p in side] for side in (model.inputs, model.outputs)]


@pytest.mark.parametrize("version", ["v0", "v1"])
def test_old_layer_formats_mean_what_opencv_says(version, tmp_path):
    inputs, outputs = run_net(tmp_path, (NETS / f"{version}.prototxt").read_text())
    source = caffe_source(NETS / "v1.prototxt", tmp_path / "net.caffemodel")
    np.testing.assert_allclose(outputs["prob"], run_opencv(source, inputs), rtol=1e-4)


def test_a_training_net_becomes_its_test_net_and_says_how(tmp_path):
    model = read_net(tmp_path, (NETS / "train_val.prototxt").read_text())
    assert ports(model) == [[("data", (1, 3, 8, 8))], [("scores", (1, 3))]]
    assert [record.layer.name for record in model.layers] == ["conv", "pool", "scores"]
    notes = "\n".join(model.warnings)
    for fact in (
        "'feed', 'noise'",
        "'accuracy', 'loss'",
        "'label'",
        "crop_size",
        "(mean_value, scale)",
    ):
        assert fact in notes


def test_a_data_layer_takes_its_channels_from_the_weights(tmp_path):
    text = layer("Data", "", "x label", "transform_param { crop_size: 4 }") + CONV
    source = write_net(tmp_path, text, options=ReadOptions(input_shapes=(("x", ((1, 5, 4, 4),)),)))
    assert read_model(source, ReadOptions()).inputs[0].node.shape == (1, 5, 4, 4)


@pytest.mark.parametrize(
    ("layer_type", "body", "shape"),
    [
        ("MemoryData", "memory_data_param { channels: 2 height: 4 width: 6 }", (1, 2, 4, 6)),
        ("ImageData", "image_data_param { new_height: 4 new_width: 6 is_color: 0 }", (1, 1, 4, 6)),
        ("AnnotatedData", "transform_param { resize_param { height: 4 width: 6 } }", (1, 3, 4, 6)),
        ("DummyData", "dummy_data_param { num: 8 channels: 2 height: 4 width: 6 }", (1, 2, 4, 6)),
        ("Data", "include { phase: TRAIN } data_param { crop_size: 4 }", (1, 3, 4, 4)),
    ],
)
def test_data_layers_give_the_input_size(layer_type, body, shape, tmp_path):
    assert ports(read_net(tmp_path, layer(layer_type, "", "x", body) + POOL))[0] == [("x", shape)]


@pytest.mark.parametrize("feed", ['input: "x"\n', *(layer(t, "", "x") for t in ("Data", "Python"))])
def test_an_unstated_size_asks_for_input_shapes(feed, tmp_path):
    with pytest.raises(ModelError, match="--input-shape x=1,3,224,224"):
        read_net(tmp_path, feed + POOL)
    model = read_net(tmp_path, feed + POOL, input_shapes=(("x", ((2, 1, 6, 6),)),))
    assert model.outputs[0].node.shape == (2, 1, 3, 3)


@pytest.mark.parametrize(
    ("rule", "is_included"),
    [
        ("include { phase: TRAIN } include { phase: TEST }", True),
        ('include { stage: "deploy" min_level: 2 }', True),
        ('include { stage: "deploy" stage: "other" }', False),
        ('include { not_stage: "deploy" }', False),
        ("include { max_level: 1 }", False),
        ("exclude { phase: TEST min_level: 3 }", True),
    ],
)
def test_phase_rules(rule, is_included, tmp_path):
    text = 'state { level: 2 stage: "deploy" }\n' + X + POOL + layer("TanH", "y", "z", rule)
    assert read_net(tmp_path, text).outputs[0].name == ("z" if is_included else "y")


def test_outputs_are_the_unread_tops_sorted_or_the_ones_asked_for(tmp_path):
    text = X + layer("TanH", "x", "z") + layer("Slice", "x", "b a") + layer("Odd", "a", "c")
    text += layer("Silence", "c", "")
    assert [port.name for port in read_net(tmp_path, text).graph().outputs] == ["b", "z"]
    cut = read_net(tmp_path, text, outputs=("z",))
    assert [record.layer.name for record in cut.layers] == ["z"]
    with pytest.raises(ModelError, match="'nothing' is no tensor"):
        read_net(tmp_path, text, outputs=("nothing",))


def test_unknown_layers_are_listed_together_and_hide_only_what_follows(tmp_path):
    text = (
        X + layer("Odd", "x", "x", "odd_param { depth: 3 }", "a") + POOL + layer("Rare", "y", "b")
    )
    model = read_net(tmp_path, text)
    assert model.pools[0].outputs[0].shape == (1, 2, 2, 2)
    assert model.unsupported == ["Odd: layer 'a'", "Rare: layer 'b'"]


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (layer("Relu", "x", "y"), "did you mean 'ReLU'"),
        (
            layer("ReLU", "x", "y", "quantization_param { bits: 8 }"),
            "no field 'quantization_param'",
        ),
        (layer("ReLU", "x", "y", "relu_param { ceiling: 6 }"), "no field 'ceiling'"),
        (layer("Dropout", "x", "y", "phase: TRAIN"), "at random"),
        (layer("Flatten", "x", "y") + layer("ReLU", "y", "y") + layer("TanH", "x", "z"), "shares"),
    ],
)
def test_sound_nets_that_we_cannot_build_can_still_be_inspected(layers, cause, tmp_path):
    model = read_net(tmp_path, X + layers)
    with pytest.raises(UnsupportedError, match=cause):
        model.graph()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("# caf\xe9 { '\n" + text).encode("latin-1"),
        lambda text: text.replace('"', "'").encode(),
        lambda text: text.replace(" {", ": <").replace("}", ">;").encode(),
        lambda text: text.replace("dim: 4 dim: 4", "dim: [0x4, 04]").encode(),
        lambda text: text.replace('"Pooling"', "'Poo' \"l\\151\\x6eg\"").encode(),
    ],
)
def test_text_as_people_save_it(saved, tmp_path):
    (tmp_path / "net.prototxt").write_bytes(saved(X + POOL))
    graph = read_model(caffe_source(tmp_path / "net.prototxt"), ReadOptions()).graph()
    x = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4)
    np.testing.assert_array_equal(run_graph(graph, {"x": x})["y"], x[..., 1::2, 1::2])


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", None, "is empty"),
        ("version https://git-lfs.github.com/spec/v1\n", None, "git lfs pull"),
        ("# nothing\n", None, "no layers"),
        ('net: "a.prototxt" base_lr: 0.1', None, "solver"),
        (X + POOL[:-4], 2, "file ends inside the block"),
        (X + 'layer { name: "y\n}', 2, "string is not closed"),
        (X + "}", 2, "expected a field name"),
        (X + POOL.replace("stride", "\nstrid"), 3, "did you mean 'stride'"),
        (X + POOL.replace("pooling_param", "poling_param"), 2, "did you mean 'pooling_param'"),
        (X + POOL.replace("bottom", "botom"), 2, "did you mean 'bottom'"),
        (X + POOL.replace("layer", "layr"), 2, "did you mean 'layer'"),
        (X + POOL.replace("stride: 2 }", "} stride: 2"), 2, "stride is outside its block"),
        (X + POOL.replace("stride: 2", "stride: 2 stride: 3"), 2, "stride is set twice"),
        (X + POOL.replace("stride: 2", "stride: 1.5"), 2, "must be a whole number"),
        (X + POOL.replace("stride: 2", "stride: -1"), 2, "must be from 0"),
        (X + CONV.replace("}", "stride: 0 }", 1), 2, "stride is 0"),
        (X + CONV.replace("}", "group: 3 }", 1), 2, "3 groups don't divide"),
        (X + CONV.replace("output: 2", "output: 2000000000"), 2, "beyond the limit"),
        (X + layer("ReLU", "xx", "y"), 2, "nothing makes its input 'xx'"),
        (X + layer("Eltwise", "x b", "a") + layer("ReLU", "a", "b"), 2, "cycle"),
        (X + layer("ReLU", "a", "b") + layer("ReLU", "x", "a"), 2, "made only later"),
        (X + layer("ReLU", "x x", "y"), 2, "it has 2 bottoms"),
        (input_layer("x", 99999, 99999, 9, 9) + POOL, None, "beyond the limit"),
        ("a {" * 1000, 1, f"limit of {limits.NESTING}"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_input_says_where_what_and_how_to_fix_it(text, line, message, tmp_path):
    with pytest.raises(ModelError, match=message) as caught:
        read_net(tmp_path, text)
    assert (caught.value.file, caught.value.line) == ("net.prototxt", line)
    assert caught.value.remedy
