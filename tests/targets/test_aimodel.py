"""What is particular to Core AI. Every result here is from Apple's own runtime, on the CPU."""

import hashlib
import json
import re
import shutil
import time

import numpy as np
import pytest

from poolbuild.encoding import coreai
from poolbuild.engine.inputs import keys
from tests.support.compiling import Artifact, assert_close, assert_outputs_close, needs_runtime
from tests.support.mnn_chains import Chain
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints
from tests.support.quantized_nets import recurrent
from tests.support.random_graphs import RandomGraph
from tests.support.transformers import decoder, encoder
from tests.support.workspace import Workspace, statuses

pytestmark = needs_runtime("aimodel")


def checked(net, folder, *outputs, tolerance=2e-4, **options):
    path = net.save(folder, *outputs)
    artifact = Artifact(path, "aimodel", **options)
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds), tolerance)
    return artifact


def loaded(path):
    from coreai.authoring import AIModelAsset

    return AIModelAsset.load(path)


def declarations(artifact):
    """As Apple's loader prints them."""
    text = str(loaded(artifact.path).program)
    found = re.findall(r'declaration<"(\w+)" = {input_names = (.*?), op_attrs = {(.*?)}', text)
    assert all(", version = 1 : si64" in attributes for *_, attributes in found)
    return {
        name: (" ".join(json.loads(inputs)), attributes.replace(", version = 1 : si64", ""))
        for name, inputs, attributes in found
    }


def test_random_graphs_match_onnxruntime(tmp_path):
    for seed in range(30):
        graph, chain = RandomGraph(4000 + seed), Chain(seed)
        checked(graph.net, tmp_path, *graph.outputs)
        checked(chain.net, tmp_path, *chain.grow(6))


def test_norms_are_declared_as_apples_converter_declares_them(tmp_path):
    """The expected text is what coreai-torch 0.4.3 writes for the same layers."""
    net = Net(opset=23)
    x, channels, row = net.input((1, 8, 6, 6)), (net.noise(8), net.noise(8)), net.noise(6)
    # As PyTorch exports a group norm.
    groups = net.InstanceNormalization(
        net.Reshape(x, ints(0, 2, -1)), np.ones(2, "f"), np.zeros(2, "f")
    )
    scaled = net.Mul(net.Reshape(groups, net.Shape(x)), net.noise(8, 1, 1))
    results = [
        net.Add(scaled, net.noise(8, 1, 1)),
        net.InstanceNormalization(x, *channels),
        net.LayerNormalization(x, row, row),
        net.RMSNormalization(x, row),
        net.Attention(x, x, x, net.input((1, 1, 6, 6), "mask"), scale=0.5),
    ]
    eps = "eps = 9.99999974E-6 : f32"
    expected = {
        "group_norm": (
            "input weight bias",
            f"{eps}, num_channels = 8 : si64, num_groups = 2 : si64",
        ),
        "instance_norm": ("input gamma beta", eps),
        "layer_norm": ("input gamma beta", f"axes = [3 : si64], {eps}"),
        "rms_norm": ("input scale", f"axes = -1 : si64, {eps}"),
        "scaled_dot_product_attention": (
            "query key value attn_mask",
            "is_causal = false, scale = 5.000000e-01 : f32, window_size = 0 : si64",
        ),
    }
    for precision, tolerance in (("fp32", 2e-4), ("fp16", 1e-2)):
        artifact = checked(net, tmp_path, *results, precision=precision, tolerance=tolerance)
        assert declarations(artifact) == expected


@pytest.mark.parametrize(
    ("make", "sizes", "norm"),
    [
        (encoder, {"batch": 1, "seq": "1..16"}, "layer_norm"),
        (decoder, {"batch": 1, "seq": "1..4", "past": "1..8", "total": "past + seq"}, "rms_norm"),
    ],
)
def test_a_transformer_keeps_its_composites_at_flexible_sizes(make, sizes, norm, tmp_path):
    net, outputs = make("eager")
    artifact = Artifact(net.save(tmp_path, *outputs), "aimodel", precision="fp16", sizes=sizes)
    assert declarations(artifact).keys() == {norm, "scaled_dot_product_attention"}


def test_forms_that_are_reported_wrong_on_phones_are_avoided(tmp_path):
    net = Net()
    x = net.HardSwish(net.Gemm(net.input((3, 8)), net.weights(8, 20), net.noise(20)))
    best = net.TopK(x, ints(4), outputs=2)[1]
    results = net.ArgMax(x, axis=1), net.GatherElements(net.Sin(x), best, axis=1, name="head")
    artifact = checked(net, tmp_path, *results, precision="fp16", tolerance=1e-2)
    lines = str(loaded(artifact.path).program).splitlines()

    def types_of(op):
        return {line.partition(" : ")[2] for line in lines if re.search(rf"coreai\S*{op} ", line)}

    assert all("<1x1x3x8xf16>" in types for types in types_of("batch_matmul"))
    for op in ("batch_matmul", "argmax", "argsort", "gather_nd"):
        assert types_of(op) and (op == "batch_matmul" or "f16" not in str(types_of(op))), op
    (warning,) = artifact.made.warnings
    assert "'head'" in warning and "try this aimodel on a device" in warning
    assert checked(net, tmp_path, *results).made.warnings == ()


def test_empty_tensors_do_not_crash_the_runtime(tmp_path):
    net = Net(opset=21)
    x = net.input((5, 4))
    rows = net.Compress(x, net.Greater(net.ReduceMax(x, ints(1), keepdims=0), 0.0), axis=0)
    results = [
        *(getattr(net, op)(rows) for op in ("Relu", "Gelu", "HardSwish", "Softmax", "Floor")),
        net.TopK(rows, ints(2), outputs=2)[1],
        net.CumSum(rows, 1),
        net.DequantizeLinear(net.QuantizeLinear(rows, 0.1), 0.1),
    ]
    artifact = checked(net, tmp_path, *results)
    shapes = {x.shape for x in artifact.run({"x": net.feeds["x"] - 99}).values()}
    assert shapes == {(0, 4), (0, 2)}


def test_names_metadata_and_labels(project):
    net = Net()
    net.Softmax(net.input((1, 2), 'in "1"/é:0'), outputs=["y"])
    net.save(project.root / "models")
    project.write("labels.txt", "cat\ndog\n")
    project.configure(
        'targets = ["aimodel"]\nlabels = "labels.txt"\nrename = { y = "scores" }\n'
        'metadata = { author = "Exämple", license = "MIT", description = "Pets", version = "1.2" }'
    )
    (model,) = project.build(verify=True).models
    assert model.ok and model.warnings == ()
    asset = loaded(project.output / "net.aimodel")
    summary, metadata = asset.summary(), asset.metadata
    ports = [*summary.function_inputs("main"), *summary.function_outputs("main")]
    assert [name for name, _ in ports] == ['in "1"/é:0', "scores"]
    assert (metadata.author, metadata.license, metadata.model_description) == (
        "Exämple",
        "MIT",
        "Pets",
    )
    assert metadata.creator_defined_metadata == {"version": "1.2", "labels": ["cat", "dog"]}


def test_two_checkouts_give_the_same_bytes_with_no_date_or_path(tmp_path):
    outputs = []
    for name, zone in (("one", "Pacific/Kiritimati"), ("elsewhere/two", "Pacific/Pago_Pago")):
        project = Workspace(tmp_path / name)
        recurrent().save(project.root / "models")
        # Its positions are folded into a constant as it is saved.
        net = Net()
        net.Slice(net.CumSum(net.input((400,)), 0), [-1], [-999], [0], [-2])
        net.save(project.root / "models", name="folded")
        project.configure('targets = ["aimodel"]\nvariants.small.precision = "int4"')
        project.poolbuild("build", env={"TZ": zone, "POOLBUILD_CACHE_DIR": f"{project.root}/cache"})
        outputs.append(project.outputs())
    assert outputs[0] == outputs[1]
    files = {name: data for name, data in outputs[0].items() if name.startswith("net.aimodel")}
    for trace in (time.strftime("%Y%m%d"), str(tmp_path), ".py"):
        assert not any(trace.encode() in data for data in files.values())
    assert json.loads(files["net.aimodel/metadata.json"]).keys() == {"assetVersion", "producer"}
    assert (
        files["net.aimodel/main.hash"] == hashlib.sha256(files["net.aimodel/main.mlirb"]).digest()
    )


def test_without_the_library_the_error_says_how_to_install_it(project, monkeypatch):
    monkeypatch.setattr(coreai, "find_spec", lambda name: None)
    project.add_onnx("net")
    project.configure('targets = ["aimodel", "onnx"]')
    (model,) = project.build().models
    assert "pip install 'poolbuild[coreai]'" in model.error
    assert [artifact.target for artifact in model.artifacts] == ["onnx"]


def test_the_librarys_version_is_in_this_targets_key_alone(project, monkeypatch):
    project.add_onnx("net")
    project.configure('targets = ["aimodel", "mlpackage"]')
    project.build()
    newer = [name.replace("coreai_core-1", "coreai_core-2") for name in keys.distributions()]
    monkeypatch.setattr(keys, "distributions", lambda: newer)
    assert statuses(project.build()) == {"net": "built"}
    assert [request.target for request in project.executor.requests] == ["aimodel"]
    shutil.rmtree(project.output)
    assert statuses(project.build()) == {"net": "restored"}


def test_long_products_verify_although_the_cpu_sums_them_in_fp16(tmp_path):
    net = Net()
    x, weights = net.input([1, 2, 2048]), net.weights(32, 2048).T.copy()
    # Every weight of one channel is below 6e-5, where fp16 has fewer digits.
    weights[:, 0] *= 1e-3
    first = net.MatMul(x, weights)
    artifact = Artifact(
        net.save(tmp_path, first, net.Relu(x), net.Neg(x)), "aimodel", precision="fp16"
    )
    verdict = artifact.verdict()
    assert verdict.passed and "skipped" not in verdict.detail, verdict


def test_a_copy_that_sums_in_fp32_keeps_tiny_weights_and_shows_fewer_tensors(tmp_path):
    from poolbuild.verify.runtimes import coreai

    net = Net()
    x, weights = net.input([2, 2048]), (net.weights(32, 2048).T * 1e-3).astype("e").astype("f")
    product = net.MatMul(net.Mul(x, 100.0), weights)
    path = net.save(tmp_path, net.Abs(product), net.Relu(x), net.Neg(x))
    saved = Artifact(path, "aimodel", precision="fp16").path
    [actual] = coreai.trace(saved, net.feeds, [product]).values()
    assert_close(actual, net.feeds["x"] * 100 @ weights, 2e-3)


@pytest.mark.parametrize("windows", [[(2, 2), (3, 2)], [(3, 3), (9, 9)]])
def test_averages_of_one_tensor_keep_their_own_windows(windows, tmp_path):
    """The first two even have results of one shape."""
    net = Net()
    x = net.input((1, 2, 9, 9))
    pools = [net.AveragePool(x, kernel_shape=[k, k], strides=[s, s]) for k, s in windows]
    path = net.save(tmp_path, *pools)
    assert_outputs_close(Artifact(path, "aimodel").run(net.feeds), run_onnxruntime(path, net.feeds))
