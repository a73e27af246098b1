"""A .tflite among a project's sources: its ports, its manifest, its metadata and its faults."""

import struct

import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.jobs import ImageInput, SourceFile
from tests.support.compiling import Artifact, assert_outputs_close, read
from tests.support.tflite_nets import LiteNet, run_litert, table
from tests.support.workspace import Workspace, statuses
from tests.tflite import whole_nets
from tests.tflite.forms import net_of
from tests.tflite.stateful_forms import detector


@pytest.fixture
def project(tmp_path):
    workspace = Workspace(tmp_path / "project")
    workspace.configure('targets = ["tflite"]')
    return workspace


def test_quantised_ports_stay_integers_with_their_scale(project):
    net = whole_nets.classifier("uint8", (2**-7, 128))
    path = net.save(project.root / "models/net.tflite")
    assert statuses(project.build()) == {"net": "built"}
    manifest = project.manifest("net")
    image = {"name": "image", "shape": [1, 8, 8, 3], "dtype": "uint8"}
    assert manifest["source"]["format"] == "tflite"
    assert manifest["inputs"] == [image | {"scale": 2**-7, "zero_point": 128}]
    assert manifest["artifacts"][0]["ports"]["inputs"] == manifest["inputs"]
    actual, expected = (run_litert(x, net.feeds) for x in (project.output / "net.tflite", path))
    np.testing.assert_array_equal(actual["levels"], expected["levels"], strict=True)
    assert statuses(project.build()) == {"net": "fresh"}
    assert project.outputs() == project.clean_build()


def test_pools_are_resolved_into_the_manifest(project):
    for name in ("activated_pools-AVERAGE-int8", "pools-L2-0"):
        net_of(name).save(project.root / f"models/{name[0]}.tflite")
    project.build()
    first, second = project.manifest("a")["pools"][0], project.manifest("p")["pools"][1]
    shared = {"pads_begin": [0, 0], "pads_end": [1, 0], "divisor": "input", "activation": "relu"}
    assert first.items() >= (shared | {"rounding": "half_away_from_zero"}).items()
    assert first["declared"]["padding"] == "SAME"
    assert first["lowering"]["tflite"].count("AVERAGE_POOL_2D") == 1
    assert second.items() >= {"kind": "lp", "pads_begin": [1, 0], "pads_end": [1, 1]}.items()


def test_a_quantised_average_stays_on_integers(tmp_path):
    path = net_of("quantised_pools-AVERAGE-int8-0").save(tmp_path / "pools.tflite")
    assert "DEQUANTIZE" not in Artifact(path, "tflite", precision=None).made.contents["ops"]


def test_it_gives_way_to_another_source_of_its_name(project):
    project.add_onnx("net")
    for name in ("net", "net-small", "other"):
        whole_nets.classifier().save(project.root / f"models/{name}.tflite")
    project.configure('targets = ["onnx"]\n[models.net.variants.small]\nprecision = "fp16"')
    reasons = {x.model: x.reason for x in project.build().models if x.status == "skipped"}
    assert list(reasons) == ["models/net-small.tflite", "models/net.tflite"]
    assert "has the name of models/net.onnx" in reasons["models/net.tflite"]
    assert project.manifest("net")["source"]["format"] == "onnx"
    project.configure('targets = ["onnx"]\nexclude = ["*.tflite"]')
    assert {x.model for x in project.build().models if x.status != "removed"} == {"net"}


def test_metadata_is_offered_until_it_is_taken(project, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("ant\nbee\ncat\n")
    described = Artifact(
        whole_nets.classifier().save(tmp_path / "plain.tflite"),
        "tflite",
        files={"labels": SourceFile(labels, labels.name)},
        image_inputs=(("image", ImageInput("RGB")),),
    )
    # Our writer states a mean of 0 and a std of 1, each as a vector of one float.
    stated = described.path.read_bytes().replace(
        struct.pack("<If", 1, 1), struct.pack("<If", 1, 64)
    )
    project.write("models/net.tflite", stated)
    lines = [x.partition("the setting ")[2] for x in project.build().models[0].warnings]
    assert lines == [
        'image-inputs = { image = { color = "RGB", mean = 0.0, std = 64.0 } }',
        'labels = "models/net.tflite"',
    ]
    project.configure("\n".join(['targets = ["mlpackage"]', "[models.net]", *lines]))
    (result,) = project.build().models
    assert (result.status, result.warnings) == ("built", ())
    assert b"bee" in project.outputs()["net.mlpackage/Data/com.apple.CoreML/model.mlmodel"]


@pytest.mark.parametrize("target", ["tflite", "mlpackage", "onnx"])
def test_open_sizes_take_a_range(target, tmp_path):
    net = whole_nets.flexible()
    path = net.save(tmp_path / "open.tflite")
    with pytest.raises(ModelError, match=r"open sizes: \[\?, \?, \?, 3\]"):
        read(path)
    artifact = Artifact(path, target, shapes={"image": (1, (4, 32), (4, 32), 3)})
    for shape in ((1, 5, 8, 3), (1, 32, 31, 3)):
        feeds = {"image": net.values(shape)}
        assert_outputs_close(artifact.run(feeds), run_litert(path, feeds))


def test_weights_are_views_of_the_file(tmp_path):
    graph = read(whole_nets.classifier().save(tmp_path / "net.tflite")).graph()
    array = next(x for x in graph.nodes if x.op.name == "conv").inputs[1].weights.array
    while isinstance(array, np.ndarray):
        array = array.base
    assert type(array.obj).__name__ == "mmap"


def test_verify_runs_a_cut_and_a_detector_in_litert(tmp_path):
    cut = Artifact(whole_nets.classifier().save(tmp_path / "net.tflite"), "onnx", outputs=("conv",))
    (net := LiteNet()).gives(*detector(net, most=40))
    for artifact in (cut, Artifact(net.save(tmp_path / "ssd.tflite"), "onnx")):
        verdict = artifact.verdict()
        assert verdict.passed, verdict.detail
        assert verdict.source_runtime.startswith("LiteRT")


def test_custom_and_flex_ops_are_named_in_one_error(tmp_path):
    net = LiteNet()
    x = net.op("TANH", net.input((2, 3)), name="before")
    for op in ("FlexErf", "Warp", "FlexErf"):
        x = net.op(op, x, custom=b"", shape=(2, 3))
    net.gives(x)
    with pytest.raises(ModelError) as caught:
        Artifact(net.save(tmp_path / "custom.tflite"), "mlpackage")
    assert "FlexErf: layers 't2', 't4'" in caught.value.cause
    assert "Warp: layer 't3'" in caught.value.cause
    assert "--output-tensor before" in caught.value.remedy


def test_a_file_that_is_cut_short_anywhere_is_refused(tmp_path):
    data = whole_nets.classifier().save(tmp_path / "whole.tflite").read_bytes()
    for length in range(0, len(data) - 8, 13):
        (path := tmp_path / f"{length}.tflite").write_bytes(data[:length])
        with pytest.raises(ModelError, match=r"truncated|empty") as caught:
            read(path).graph()
        assert (caught.value.file, bool(caught.value.remedy)) == (path.name, True)


def _calling_itself(net):
    return net.op("IF", net.fed([True]), options=table("IfOptions"), dtype="float32")


def _vast_and_sparse(net):
    levels = [table("DimensionMetadata", dense_size=40_000)] * 2
    sparsity = table("SparsityParameters", traversal_order=[0, 1], dim_metadata=levels)
    return net.op("DENSIFY", net.constant([1.0], shape=(40_000,) * 2, sparsity=sparsity))


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (_calling_itself, "call themselves"),
        (_vast_and_sparse, "limit"),
        (lambda net: net.op("TANH", net.constant([1.0], shape=(9,))), "has 1 of its 9 elements"),
        (lambda net: net.op("TANH", 99, outputs=[net.tensor()])[0], "a tensor that it lacks"),
    ],
)
def test_a_senseless_file_is_refused(layers, cause, tmp_path):
    (net := LiteNet()).gives(layers(net))
    with pytest.raises(ModelError, match=cause):
        read(net.save(tmp_path / "bad.tflite")).graph()
