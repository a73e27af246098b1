import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from poolbuild.compiler.inspection import inspect_source
from poolbuild.errors import ModelError
from poolbuild.jobs import ArtifactOptions, InspectJob, ReadOptions
from poolbuild.readers.onnx.ops import COMMON_FAMILIES, every_op
from poolbuild.readers.onnx.registry import VERSIONS
from tests.support.compiling import EVERY_TARGET, Artifact, assert_outputs_close, read, source_of
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.onnx_nets import Net, run_onnx_reference, run_onnxruntime
from tests.support.op_catalogue import ints


def small_net(**input_options):
    net = Net()
    x = net.conv(net.input((1, 3, 9, 9), **input_options), 3, 32, 3, 3, name="conv")
    net.MaxPool(net.Relu(x), name="pool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    return net


def error_of(path, **options):
    with pytest.raises(ModelError) as raised:
        read(path, **options).graph()
    assert raised.value.file and raised.value.remedy
    return str(raised.value)


def assert_matches_onnxruntime(path, feeds):
    assert_outputs_close(Artifact(path, "mlpackage").run(feeds), run_onnxruntime(path, feeds))


def with_external_data(folder, location="net.data"):
    net = small_net()
    path = folder / "net.onnx"
    onnx.save(
        net.model("pool_out"),
        path,
        save_as_external_data=True,
        location="net.data",
        size_threshold=0,
    )
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path, net.feeds


def test_weights_stay_views_of_the_file(tmp_path):
    (conv,) = (n for n in read(small_net().save(tmp_path)).graph().nodes if n.op.name == "conv")
    base = conv.inputs[1].weights.array
    while isinstance(base, np.ndarray):
        base = base.base
    assert type(base.obj).__name__ == "mmap"


def test_external_data_is_read_through_links(tmp_path):
    (tmp_path / "store").mkdir()
    path, feeds = with_external_data(tmp_path / "store")
    expected = run_onnxruntime(path, feeds)
    for name in ("net.onnx", "net.data"):
        os.rename(tmp_path / "store" / name, tmp_path / "store" / f"blob-{name}")
        (tmp_path / name).symlink_to(tmp_path / "store" / f"blob-{name}")
    artifact = Artifact(tmp_path / "net.onnx", "mlpackage")
    assert_outputs_close(artifact.run(feeds), expected)
    assert artifact.verdict().passed


@pytest.mark.parametrize(
    "location", ["../net.data", "/etc/hostname", "a/../../net.data", "C:\\net.data"]
)
def test_external_data_may_not_leave_the_folder(location, tmp_path):
    path, _ = with_external_data(tmp_path, location)
    assert list(source_of(path).files) == ["graph"]
    assert "outside the model's folder" in error_of(path)


def test_missing_or_short_external_data_fails_but_still_shows_the_pools(tmp_path):
    path, _ = with_external_data(tmp_path)
    os.truncate(tmp_path / "net.data", 100)
    assert "net.data: the external data is too short" in error_of(path)
    (tmp_path / "net.data").unlink()
    assert "'net.data' is missing" in error_of(path)
    assert read(path).pools[0].outputs[0].shape == (1, 32, 4, 4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (
            lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
            "git lfs pull",
        ),
        (lambda data: b"<!DOCTYPE html><html>", "not an ONNX model"),
    ],
)
def test_damaged_files(change, words, tmp_path):
    path = small_net().save(tmp_path)
    path.write_bytes(change(path.read_bytes()))
    assert words in error_of(path)


def set_attribute(model, name, value):
    node = model.graph.node[-1]
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def rewire(model, node, name):
    model.graph.node[node].input[0] = name


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: set_attribute(m, "strides", [0, 1]), "layer 'pool': the stride is 0"),
        (lambda m: set_attribute(m, "stride", [1, 1]), "did you mean 'strides'?"),
        (lambda m: set_attribute(m, "strides", "2"), "'strides' is not of type ints"),
        (lambda m: set_attribute(m, "kernel_shape", [20, 20]), "a window of 20 doesn't fit"),
        (lambda m: set_attribute(m, "ceil_mode", 2), "set it to 0 or 1"),
        (lambda m: set_attribute(m, "auto_pad", "SAME"), "auto_pad is 'SAME'"),
        (lambda m: setattr(m.opset_import[0], "version", 9), "it exists from opset 10"),
        (lambda m: setattr(m.opset_import[0], "version", 999), "at opset 999 is not known"),
        (lambda m: (m.graph.initializer.add(), m.graph.output.add()), "the output '' is no tensor"),
        (lambda m: rewire(m, 0, "pool_out"), "form a cycle"),
        (lambda m: rewire(m, 1, "conv_ou"), "nothing makes its input 'conv_ou'"),
        (lambda m: m.graph.initializer[0].dims.append(2), "needs 6,912 bytes and holds 3,456"),
        (lambda m: m.graph.initializer[0].dims.extend([2**40]), "beyond the limit"),
        (lambda m: m.graph.initializer[0].dims.reverse(), "doesn't"),
    ],
)
def test_faulty_graphs(change, words, tmp_path):
    model = small_net().model("pool_out")
    change(model)
    onnx.save(model, tmp_path / "net.onnx")
    assert words in error_of(tmp_path / "net.onnx")


def test_a_huge_constant_is_refused_before_it_is_made(tmp_path):
    net = Net()
    net.Add(net.input((1,)), net.Exp(net.ConstantOfShape(ints(2**15, 2**15))))
    assert "beyond the limit" in error_of(net.save(tmp_path))


def test_every_unknown_op_is_listed_at_once_and_inspection_sees_past_them(tmp_path):
    net = Net()
    x = net.Relu(net.input((1, 2, 8, 8)), outputs=["features"])
    x = net.Binarizer(
        net.Binarizer(x, name="a", domain="ai.onnx.ml"), name="c", domain="ai.onnx.ml"
    )
    x = net.MaxPool(x, name="pool", kernel_shape=[2, 2], strides=[2, 2])
    net.MaxPool(net.Blur(x, domain="acme", name="d"), name="hidden", kernel_shape=[2, 2])
    model = net.model("hidden_out")
    model.opset_import.add(domain="acme", version=1)
    onnx.save(model, tmp_path / "net.onnx")
    error = error_of(tmp_path / "net.onnx")
    for line in (
        "Binarizer: layers 'a', 'c'",
        "acme.Blur: layer 'd'",
        "--output-tensor features",
    ):
        assert line in error
    inspection = inspect_source(
        InspectJob(source_of(tmp_path / "net.onnx"), ReadOptions(), ArtifactOptions())
    )
    assert [(p["name"], p["output_shape"]) for p in inspection.description.sections["pools"]] == [
        ("pool", [1, 2, 4, 4])
    ]
    assert len(inspection.lacks["mlpackage"]) == 2
    assert read(tmp_path / "net.onnx", outputs=("features",)).graph().outputs[0].name == "features"


@pytest.mark.parametrize("batch", ["N", -1, None, 0])
def test_an_open_batch_becomes_one_with_a_note(batch, tmp_path):
    model = read(small_net(declared=[batch, 3, 9, 9]).save(tmp_path))
    assert model.inputs[0].node.shape == (1, 3, 9, 9)
    assert "batch size becomes 1" in model.warnings[0]


def test_other_open_sizes_need_input_shapes(tmp_path):
    path = small_net(declared=["N", 3, "H", -1]).save(tmp_path)
    assert "--input-shape x=1,3,224,224" in error_of(path)
    assert "did you mean" in error_of(path, shapes={"X": (1, 3, 9, 9)})
    assert read(path, shapes={"x": (2, 3, 12, 9)}).outputs[0].node.shape == (2, 32, 5, 4)


def test_untidy_exporter_habits(tmp_path):
    net = small_net()
    model = net.model("pool_out")
    expected = run_onnxruntime(net.save(tmp_path), net.feeds)
    weights, bias = model.graph.initializer
    model.graph.input.append(helper.make_tensor_value_info(bias.name, TensorProto.FLOAT, bias.dims))
    listed = helper.make_tensor(
        "", TensorProto.FLOAT, weights.dims, numpy_helper.to_array(weights).ravel().tolist()
    )
    model.graph.node.append(helper.make_node("Constant", [], [weights.name], value=listed))
    model.graph.initializer.remove(weights)
    model.graph.node.append(helper.make_node("Unheard", ["x"], ["unused"]))
    model.graph.node.reverse()
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    onnx.save(model, tmp_path / "net.onnx")
    assert_outputs_close(Artifact(tmp_path / "net.onnx", "mlpackage").run(net.feeds), expected)


def test_local_functions_nest_and_take_attributes(tmp_path):
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    imports = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]
    inner = helper.make_function(
        "local",
        "Leak",
        ["a"],
        ["b"],
        [leaky],
        imports,
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    body = [
        helper.make_node("Leak", ["a"], ["t"], domain="local"),
        helper.make_node("AveragePool", ["t"], ["b"], "pool", kernel_shape=[2, 2]),
    ]
    outer = helper.make_function("local", "Block", ["a"], ["b"], body, imports)
    net = Net()
    x = net.Block(
        net.Block(net.input((1, 2, 5, 5)), domain="local", name="one"), domain="local", name="two"
    )
    model = net.model(net.Leak(x, domain="local", slope=0.1))
    model.functions.extend([inner, outer])
    model.opset_import.append(imports[1])
    onnx.save(model, tmp_path / "net.onnx")
    assert_matches_onnxruntime(tmp_path / "net.onnx", net.feeds)
    assert [pool.layer.name for pool in read(tmp_path / "net.onnx").pools] == [
        "one/pool",
        "two/pool",
    ]

    model.functions[1].node[0].op_type = "Block"
    onnx.save(model, tmp_path / "net.onnx")
    assert "no function calls itself" in error_of(tmp_path / "net.onnx")


@pytest.mark.parametrize("channels", [2, 3])
def test_if_on_a_shape_takes_its_branch(channels, tmp_path):
    def branch(op):
        scale = numpy_helper.from_array(np.float32(3), "scale")
        result = helper.make_tensor_value_info("t", TensorProto.FLOAT, None)
        return helper.make_graph(
            [helper.make_node(op, ["outer", "scale"], ["t"])], op, [], [result], [scale]
        )

    net = Net()
    x = net.input((1, channels))
    condition = net.Equal(net.Gather(net.Shape(x), 1), 2)
    net.Relu(x, outputs=["outer"])
    net.If(condition, then_branch=branch("Add"), else_branch=branch("Mul"))
    assert_matches_onnxruntime(net.save(tmp_path), net.feeds)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_half_precision_model(target, tmp_path):
    net = Net()
    x = net.input((1, 3, 6, 6), value=net.noise(1, 3, 6, 6).astype("e"))
    net.MaxPool(
        net.Conv(x, net.weights(4, 3, 3, 3).astype("e")), kernel_shape=[2, 2], outputs=["y"]
    )
    model = net.model()
    model.graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT16, None))
    onnx.save(model, tmp_path / "net.onnx")
    artifact = Artifact(tmp_path / "net.onnx", target)
    results = artifact.run(net.feeds)
    assert_outputs_close(results, run_onnxruntime(tmp_path / "net.onnx", net.feeds), 2e-3)
    assert results["y"].dtype == np.float16 or any(
        "float16" in note for note in artifact.made.warnings
    )


def pools_of(path):
    return Artifact(path, "mlpackage").description.sections["pools"]


@pytest.mark.parametrize(
    ("before", "value", "pool", "merges"),
    [
        ("Identity", 0.0, "AveragePool", True),
        ("Identity", 1.0, "AveragePool", False),
        ("Identity", 0.0, "MaxPool", False),
        ("Relu", 0.0, "MaxPool", True),
        ("Identity", -np.inf, "MaxPool", True),
    ],
)
def test_a_pad_joins_the_pool_only_where_that_is_exact(before, value, pool, merges, tmp_path):
    net = Net()
    x = getattr(net, before)(net.input((1, 2, 6, 6), value=net.noise(1, 2, 6, 6) - 1))
    padded = net.Pad(x, ints(0, 0, 1, 1, 0, 0, 1, 0), value)
    getattr(net, pool)(padded, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    (record,) = pools_of(net.save(tmp_path))
    assert (record["pads_begin"], record["pads_end"]) == (
        ([1, 1], [1, 0]) if merges else ([0, 0], [0, 0])
    )
    assert record["overhang"] == [1, 0]
    assert_matches_onnxruntime(net.save(tmp_path), net.feeds)


def test_a_reduction_over_the_spatial_axes_is_a_pool(tmp_path):
    net = Net()
    x = net.input((1, 2, 6, 5))
    outputs = [
        net.ReduceMean(x, ints(-1, 2), keepdims=0, name="mean"),
        net.ReduceMax(net.Transpose(x, perm=[0, 2, 3, 1]), ints(1, 2), name="max"),
        net.ReduceMean(x, ints(1), name="channels"),
    ]
    records = pools_of(net.save(tmp_path, *outputs))
    assert [(r["name"], r["kind"], r["kernel"], r["output_shape"]) for r in records] == [
        ("mean", "average", [6, 5], [1, 2, 1, 1]),
        ("max", "max", [6, 5], [1, 2, 1, 1]),
    ]


def test_the_record_of_a_pool(tmp_path):
    (record,) = pools_of(small_net().save(tmp_path))
    assert record == {
        "name": "pool",
        "kind": "max",
        "input_shape": [1, 32, 7, 7],
        "output_shape": [1, 32, 4, 4],
        "kernel": [2, 2],
        "strides": [2, 2],
        "dilations": [1, 1],
        "pads_begin": [0, 0],
        "pads_end": [0, 0],
        "overhang": [1, 1],
        "divisor": None,
        "declared": {"ceil_mode": 1, "kernel_shape": [2, 2], "strides": [2, 2]},
    }


CORPUS_SHAPES = {
    "mnist-cntk/mnist.onnx": None,
    "mtcnn-pnet-keras2onnx/pnet.onnx": {"input_1": (1, 33, 40, 3)},
    "st-yamnet-tf2onnx/yamnet_256_64x96_tl.onnx": None,
    "ultraface-rfb-320/version-RFB-320.onnx": None,
}


@needs_corpus
@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("name", CORPUS_SHAPES)
@pytest.mark.sweep
def test_corpus_models_verify(name, target, tmp_path):
    artifact = Artifact(CORPUS / "onnx" / name, target, tmp_path, shapes=CORPUS_SHAPES[name])
    verdict = artifact.verdict()
    assert verdict.passed and verdict.source_runtime.startswith("onnxruntime"), verdict


@needs_corpus
def test_a_model_from_before_opsets_is_refused():
    assert "names no opset" in error_of(CORPUS / "onnx/super-resolution/super_resolution.onnx")


@pytest.mark.parametrize("is_output", [True, False])
def test_a_sequence_is_not_taken_for_a_tensor(is_output, tmp_path):
    net = Net()
    parts = net.SplitToSequence(net.input((2, 3)))
    path = net.save(tmp_path, parts if is_output else net.Relu(parts))
    with pytest.raises(ModelError, match="not a tensor" if is_output else "given a sequence"):
        read(path).graph()


def test_a_pool_of_a_constant_is_folded_and_is_no_pool(tmp_path):
    net = Net()
    net.Mul(net.input((1, 2, 3, 3)), net.MaxPool(net.noise(1, 2, 4, 4), kernel_shape=[2, 2]))
    assert pools_of(net.save(tmp_path)) == []
    assert_matches_onnxruntime(net.save(tmp_path), net.feeds)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_there_is_a_warning_wherever_onnxruntime_shifts_a_convolution(mode, tmp_path):
    for width in range(7, 14):
        net = Net()
        net.conv(net.input((1, 1, 2, width)), 1, 1, 1, 2, strides=[1, 7], auto_pad=mode)
        path = net.save(tmp_path)
        artifact, expected = Artifact(path, "onnx"), run_onnx_reference(path, net.feeds)
        assert_outputs_close(artifact.run(net.feeds), expected)
        theirs = run_onnxruntime(path, net.feeds)
        agrees = all(np.allclose(theirs[name], x, atol=1e-5) for name, x in expected.items())
        assert agrees or "onnxruntime shifts" in artifact.description.warnings[0]
        assert artifact.verdict().passed


def test_a_common_op_has_no_handler_in_a_family_that_may_not_be_imported():
    for op_type in every_op():
        families = {version.handler.__module__.rpartition(".")[2] for version in VERSIONS[op_type]}
        assert families <= set(COMMON_FAMILIES) or families.isdisjoint(COMMON_FAMILIES), op_type
