"""What the manifest and `inspect` say of a whole artifact, against the formats' own parsers."""

import json
from collections import Counter

import coremltools
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from poolbuild import check_models, inspect_model
from tests.support.onnx_nets import Net

SETTINGS = """
targets = ["mlpackage", "mlmodel", "mnn", "onnx", "tflite"]
rename = { x = "picture" }
layout = "nhwc"
keep-fp32 = ["head"]
"""


@pytest.fixture
def project(project):
    net = Net()
    x = net.Relu(net.conv(net.input([1, 32, 8, 8]), 32, 64, 3, 3, name="stem"))
    x = net.Flatten(net.GlobalAveragePool(x))
    net.Gemm(x, net.weights(40, 64), net.noise(40), transB=1, name="head")
    net.save(project.root / "models")
    np.savez(project.root / "sample.npz", **net.feeds)
    return project


def built(project, precision):
    project.configure(f'precision = "{precision}"\nsamples = "sample.npz"{SETTINGS}')
    assert project.build().ok
    return {each["target"]: each for each in project.manifest("net")["artifacts"]}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8-full"])
def test_ops_and_ports_are_those_of_the_files(project, precision):
    entries = built(project, precision)
    path = {target: str(project.root / entry["path"]) for target, entry in entries.items()}
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    litert = Interpreter(path["tflite"], experimental_op_resolver_type=plain)
    main = coremltools.utils.load_spec(path["mlpackage"]).mlProgram.functions["main"]
    program = [op.type for op in main.block_specializations[main.opset].operations]
    layers = coremltools.utils.load_spec(path["mlmodel"]).neuralNetwork.layers
    found = {
        "onnx": [node.op_type for node in onnx.load(path["onnx"]).graph.node],
        "tflite": [op["op_name"] for op in litert._get_ops_details()],
        "mlpackage": [kind for kind in program if not kind.startswith("const")],
        "mlmodel": [layer.WhichOneof("layer") for layer in layers],
    }
    assert {x: entries[x]["ops"] for x in found} == {x: Counter(ops) for x, ops in found.items()}
    assert entries["tflite"]["ports"] == {
        side: [
            {"name": x["name"], "shape": x["shape"].tolist(), "dtype": x["dtype"].__name__}
            for x in details
        ]
        for side, details in (
            ("inputs", litert.get_input_details()),
            ("outputs", litert.get_output_details()),
        )
    }
    assert entries["mnn"]["ops"]["Convolution"] == 2


@pytest.mark.parametrize(("precision", "stem"), [("fp16", "fp16"), ("int8", "int8")])
def test_what_stayed_in_fp32_and_where_the_bytes_go(project, precision, stem):
    for entry in built(project, precision).values():
        assert entry["fp32_layers"] == ["head"]
        by_type = entry["weights"]["by_type"]
        assert list(entry["weights"]["largest"])[:2] == ["stem", "head"]
        assert 0.8 * entry["bytes"] < sum(by_type.values()) <= entry["bytes"]
        assert next(iter(by_type)) == ("fp16" if entry["target"] == "mlmodel" else stem)
    assert all(entry["fp32_layers"] == [] for entry in built(project, "fp32").values())


def test_inspect_forecasts_each_variant_and_its_change_since_the_lock(project):
    settings = 'targets = ["tflite"]\n[variants.small]\nprecision = "{}"'
    project.configure(settings.format("fp16"))
    assert check_models(root=project.root, update=True).ok
    lock = json.loads((project.root / "poolbuild.lock").read_text())["models"]
    project.configure(settings.format("int8"))
    whole, small = inspect_model(project.root / "models/net.onnx", root=project.root)["forecasts"]
    assert whole["bytes"] == whole["locked_bytes"] == (project.output / "net.tflite").stat().st_size
    assert small["bytes"] < small["locked_bytes"] == lock["net-small"]["bytes"]["tflite"]
    shown = project.poolbuild("inspect", "models/net.onnx").stdout
    assert "no change since the lock\n  ports    x 1x32x8x8 float32 -> " in shown
    assert "net-small.tflite: int8, about" in shown and "%) since the lock" in shown
