"""What is particular to the mnn target, judged by MNN itself against onnxruntime."""

import subprocess
import sys

import flatbuffers
import numpy as np
import pytest
from onnx import TensorProto

from poolbuild.compiler.drafts import draft_artifact
from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import apply, constant, placeholder
from poolbuild.ir.program import Program
from poolbuild.passes.recognise import recognise
from poolbuild.targets import TARGETS
from tests.support.compiling import (
    Artifact,
    assert_close,
    assert_outputs_close,
    options_of,
    read,
    runtime,
)
from tests.support.mnn_chains import Chain
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.passes import simplify
from tests.support.pool_cases import CASE_FILES, case_arrays, load_cases, write_case

MNN = TARGETS["mnn"].runtime
APIS = "tests.support.mnn_apis"


def checked(net, folder, *outputs, tolerance=1e-4, **options):
    """Run as an app would by default, and so with Winograd convolution."""
    path = net.save(folder, *outputs)
    artifact = Artifact(path, "mnn", **options)
    expected = run_onnxruntime(path, net.feeds)
    actual = runtime(APIS).run(("defaults", artifact.path), net.feeds, list(expected))
    assert_outputs_close(actual, expected, tolerance)
    return artifact


def draft_of(path, **options):
    return draft_artifact(
        Program.of(recognise(simplify(read(path, **options).graph()))), "mnn", options_of(**options)
    )


def op_types(draft):
    return sorted(op for emitted in draft.emitted.values() for op in emitted)


def residual_net(shape=(2, 3, 9, 11), declared=None):
    net = Net()
    x = net.Relu(net.conv(net.input(shape, declared=declared), 3, 24, 3, 3, pads=[1] * 4))
    y = net.Clip(net.conv(x, 24, 24, 3, 3, pads=[1] * 4, group=24), 0.0, 6.0)
    x = net.Relu(net.Add(x, net.conv(y, 24, 24, 3, 3, pads=[1] * 4)))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    x = net.Concat(x, net.Mul(x, net.Sigmoid(x)), axis=1)
    net.Conv(x, net.weights(30, 48, 1, 1), name="head", outputs=["y"])
    return net


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_random_graphs_match_onnxruntime(first_seed, tmp_path):
    for seed in range(first_seed, first_seed + 100):
        chain = Chain(seed)
        outputs = chain.grow(6)
        print("seed", seed)
        checked(chain.net, tmp_path, *outputs, tolerance=2e-4)


def test_a_network_is_packed_once_and_its_activations_are_fused(tmp_path):
    checked(residual_net(), tmp_path)
    assert op_types(draft_of(tmp_path / "net.onnx")) == [
        *("BinaryOp", "Concat", "ConvertTensor", "ConvertTensor"),
        *("Convolution", "Convolution", "Convolution", "ConvolutionDepthwise"),
        *("Pooling", "UnaryOp"),
    ]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("form", ["tokens", "pixels", "columns first", "shown"])
def test_linear_layers_around_a_convolution_run_on_its_image(form, precision, tmp_path):
    net = Net()
    wide = net.Add(net.MatMul(net.input((2, 3, 5, 32)), net.weights(32, 48)), net.noise(48))
    if form == "tokens":
        turned = net.Transpose(net.Reshape(wide, np.array([2, 15, 48])), perm=[0, 2, 1])
        image = net.Reshape(turned, np.array([2, 48, 3, 5]))
    else:
        image = net.Transpose(wide, perm=[0, 3, 2, 1] if form == "columns first" else [0, 3, 1, 2])
    mixed = net.Conv(image, net.weights(48, 1, 3, 3), group=48, pads=[1] * 4)
    rows = net.Tanh(net.Transpose(net.Reshape(mixed, np.array([2, 48, 15])), perm=[0, 2, 1]))
    outputs = [net.MatMul(rows, net.weights(48, 32)), *([wide, rows] if form == "shown" else [])]
    artifact = Artifact(net.save(tmp_path, *outputs), "mnn", precision=precision)
    assert artifact.verdict().passed
    if form in ("tokens", "pixels"):
        assert artifact.made.contents["ops"]["ConvertTensor"] == 2


@pytest.mark.parametrize("layout", ["source", "nhwc"])
def test_the_session_api_takes_and_gives_plain_tensors(layout, tmp_path):
    net = residual_net()
    path = net.save(tmp_path)
    order = (0, 2, 3, 1) if layout == "nhwc" else (0, 1, 2, 3)
    given, expected = net.feeds["x"], run_onnxruntime(path, net.feeds)["y"]
    artifact, feeds = Artifact(path, "mnn", layout=layout), {"x": given.transpose(order)}
    for module, target in ((MNN, artifact.path), (APIS, ("session", artifact.path))):
        assert_close(runtime(module).run(target, feeds, ["y"])["y"], expected.transpose(order))
    assert op_types(draft_of(path, layout=layout)).count("ConvertTensor") == 2
    assert "Permute" not in op_types(draft_of(path, layout=layout))


def test_ports_keep_their_order_and_types(tmp_path):
    net = Net()
    pixels = net.input((1, 3, 2, 2), "pixels", np.arange(12, dtype=np.uint8).reshape(1, 3, 2, 2))
    counts = net.input((2,), "counts", np.array([-5, 2**30 + 1]))
    net.input((1,), "a_spare")
    pooled = net.GlobalAveragePool(net.Cast(pixels, to=TensorProto.FLOAT), outputs=["z"])
    outputs = [
        *(pooled, net.Identity(pooled, outputs=["twin"]), net.Neg(pooled, outputs=["negated"])),
        *(net.Identity(counts, outputs=["copy"]), net.Identity([1.5, 2.5], outputs=["fixed"])),
        net.Transpose(pixels, outputs=["bytes"]),
    ]
    model, path = net.model(*outputs), tmp_path / "typed.onnx"
    model.graph.output[-1].type.tensor_type.elem_type = TensorProto.UINT8
    path.write_bytes(model.SerializeToString())
    artifact = Artifact(path, "mnn")
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds), 0)
    assert artifact.run(net.feeds)["bytes"].dtype == np.uint8
    assert "input 'counts' is int32 in mnn, which has no int64" in artifact.made.warnings
    declared = runtime(APIS).run(("names", artifact.path), {}, [])
    assert declared == {"inputs": ["pixels", "counts", "a_spare"], "outputs": outputs}


def test_inner_tensors_can_be_read_in_the_sources_layout(tmp_path):
    net = residual_net()
    artifact, draft = checked(net, tmp_path), draft_of(tmp_path / "net.onnx")
    inner = {node.origin.tensor: name for node, name in draft.tensors.items() if node.inputs}
    expected = run_onnxruntime(net.save(tmp_path, *inner, name="inner"), net.feeds)
    found = runtime(MNN).run(artifact.path, net.feeds, [*inner.values(), "no such tensor"])
    assert len(inner) == 8
    assert_outputs_close({tensor: found[name] for tensor, name in inner.items()}, expected)


@pytest.mark.parametrize(
    ("shape", "perm"),
    [((2, 4, 4, 4), (0, 3, 1, 2)), ((4, 4, 1, 4), (1, 3, 2, 0)), ((1, 4, 16, 4), (3, 1, 2, 0))],
)
def test_a_transpose_is_not_mistaken_for_a_change_of_layout(shape, perm, tmp_path):
    net = Net()
    net.conv(net.Transpose(net.conv(net.input(shape), 4, 4, 1, 1), perm=perm), 4, 2, 1, 1)
    checked(net, tmp_path)


def test_a_slice_may_run_from_one_plane_into_the_next(tmp_path):
    net = Net()
    x = net.Reshape(net.conv(net.input((2, 3, 4, 4)), 3, 3, 1, 1), [4, 1, 8, 3])
    stepped = net.conv(net.Slice(x, [0, 3, 1], [1, 8, 2], [0, 2, 3], [1, 2, 1]), 1, 2, 1, 1)
    row = net.Slice(net.conv(net.input((2, 1, 7, 13), "z"), 1, 1, 1, 1), [4], [5], [2])
    checked(net, tmp_path, stepped, net.conv(net.Reshape(row, [13, 1, 1, 2]), 1, 2, 1, 1))


def test_padding_survives_a_stepped_slice_and_a_reshape(tmp_path):
    net = Net()
    padded = net.Pad(net.input((1, 1, 16, 16)), [0, 0, 1, 1, 0, 0, 2, 2])
    shifted = net.Pad(net.conv(net.input((2, 1, 8, 7), "z"), 1, 1, 1, 1), [0, 0, 0, 2, 0, 0, 0, 0])
    regrouped = net.conv(net.Reshape(shifted, [9, 2, 8, 1]), 2, 2, 1, 1)
    rows = net.Reshape(net.Pad(net.input((6, 8), "rows"), [0, 1, 0, 1]), [6, 5, 2])
    twice = net.Pad(rows, [0, 2, 0, 0, 1, 0])
    checked(net, tmp_path, net.Slice(padded, [0], [15], [2], [2]), regrouped, twice)


@pytest.mark.parametrize("op", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
def test_negative_floats_compare_in_order(op, tmp_path):
    net = Net()
    values = np.arange(-20, 20, dtype="f") / 2
    column, row = net.input((40, 1), value=values[:, None]), net.input((40,), "y", values)
    square = net.input((40, 40), "z", np.add.outer(values, values))
    pairs = (column, row), (square, row), (column, square), (row, values[::-1]), (row, -3.0)
    checked(net, tmp_path, *(getattr(net, op)(*pair) for pair in pairs), tolerance=0)


@pytest.mark.parametrize("op", ["Round", "Softplus", "Sigmoid", "Tanh", "Gelu", "Erf", "Elu"])
def test_activations_hold_at_halves_and_far_from_zero(op, tmp_path):
    net = Net(20)
    values = np.array([-1e4, -200, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 88, 200, 1e4], "f")
    getattr(net, op)(net.input(values.shape, value=values))
    path = net.save(tmp_path)
    (actual,) = Artifact(path, "mnn").run(net.feeds).values()
    (expected,) = run_onnxruntime(path, net.feeds).values()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("factor", [3, 41, 47])
def test_repetition_is_exact_where_its_step_rounds_down(factor, tmp_path):
    net = Net()
    rules = {"coordinate_transformation_mode": "half_pixel", "mode": "nearest"}
    net.Resize(net.input((1, 2, 3, 5)), None, [1.0, 1.0, factor, factor], **rules)
    checked(net, tmp_path, tolerance=0)


@pytest.mark.parametrize(
    ("precision", "share", "tolerance"), [("fp16", 0.6, 2e-3), ("int8", 0.45, 3e-2)]
)
def test_smaller_weights(precision, share, tolerance, tmp_path):
    net = residual_net()
    net.ConvTranspose("y", net.weights(30, 20, 3, 3), strides=[2, 2], outputs=["z"])
    full = checked(net, tmp_path)
    small = checked(net, tmp_path, precision=precision, tolerance=tolerance)
    assert small.path.stat().st_size < share * full.path.stat().st_size
    # In this mode MNN keeps int8 weights as they are, and quantises the activations to match.
    frugal = runtime(APIS).run(("low memory", small.path), net.feeds, ["z"])
    assert_outputs_close(frugal, full.run(net.feeds), 2 * tolerance)


def test_int8_rows_longer_than_16_bits_can_count(tmp_path):
    net = Net()
    net.Gemm(net.input((1, 70_000)), net.weights(3, 70_000), transB=1)
    assert checked(net, tmp_path, precision="int8", tolerance=3e-2).path.stat().st_size < 220_000


def test_a_weight_beyond_fp16_keeps_its_layer_in_fp32(tmp_path):
    net = Net()
    net.Conv(net.input((1, 3, 4, 4)), net.weights(5, 3, 1, 1) * 1e6, name="loud")
    (warning,) = checked(net, tmp_path, precision="fp16", tolerance=1e-6).made.warnings
    assert "'loud'" in warning and "stays in fp32" in warning


def test_a_max_pool_behind_a_mask_gets_a_warning(tmp_path):
    net = Net()
    masked = net.Where(np.eye(4, dtype=bool), -1e9, net.input((1, 2, 4, 4)))
    net.MaxPool(masked, kernel_shape=[2, 2], name="masked")
    (warning,) = checked(net, tmp_path).made.warnings
    assert "'masked'" in warning and "Vulkan" in warning


def test_an_empty_window_gives_the_lowest_float_as_in_caffe(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(
        'input: "x" input_dim: 1 input_dim: 1 input_dim: 1 input_dim: 4 '
        'layer { name: "y" type: "Pooling" bottom: "x" top: "y" '
        "pooling_param { kernel_size: 1 stride: 2 } }"
    )
    result = Artifact(path, "mnn").run({"x": np.array([[[[-1, 2, -3, 4]]]], "f")})["y"]
    assert result.ravel().tolist() == [-1, -3, np.finfo("f").min]


def divide_by_real_cells(path):
    """Make the CPU do what the Vulkan and Metal pools do. Gives the number of pools."""
    data = bytearray(path.read_bytes())
    # The slots of Net.oplists, Op.main, Op.type and Pool.countType in MNN's schema.
    oplists, main, op_type, count_type = (4 + 2 * slot for slot in (3, 2, 5, 12))
    pooling, exclude_padding, pools = 47, 2, 0
    net = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
    for index in range(net.VectorLen(net.Offset(oplists))):
        op = flatbuffers.Table(data, net.Indirect(net.Vector(net.Offset(oplists)) + 4 * index))
        if op.GetSlot(op_type, 0, flatbuffers.number_types.Int32Flags) == pooling:
            pool = flatbuffers.Table(data, op.Indirect(op.Pos + op.Offset(main)))
            is_global = pool.GetSlot(4 + 2 * 2, False, flatbuffers.number_types.BoolFlags)
            if not is_global:
                assert pool.Offset(count_type), "left out, it means that the CPU counts padding"
                data[pool.Pos + pool.Offset(count_type)] = exclude_padding
                pools += 1
    path.write_bytes(data)
    return pools


@pytest.mark.parametrize("file", CASE_FILES)
def test_no_average_relies_on_count_type(file, tmp_path):
    pools = 0
    for case in load_cases(file):
        if case.get("op", "") in ("AveragePool", "LpPool") or "AVE" in case.get("prototxt", ""):
            artifact = Artifact(write_case(case, tmp_path), "mnn")
            pools += divide_by_real_cells(artifact.path)
            given, expected = case_arrays(case)
            assert_close(artifact.run({"x": given})["y"], expected, 1e-5, case["id"])
    assert pools


@pytest.mark.parametrize(("size", "ops"), [(13, ("Pooling",)), (10, ("Padding", "Pooling"))])
def test_a_padded_kernel_is_never_larger_than_its_input(size, ops, tmp_path):
    net = Net()
    x = net.conv(net.input((1, 3, size, size)), 3, 4, 1, 1)
    net.conv(net.MaxPool(x, kernel_shape=[13, 13], pads=[6] * 4), 4, 2, 1, 1)
    (lowering,) = checked(net, tmp_path).made.lowering
    assert tuple(op for op in lowering if op != "ConvertTensor") == ops


def _averaged(net, x):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "pads": [1, 0, 1, 1]}
    return net.AveragePool(x, count_include_pad=1, **window)


def _resized_to_the_input(net, x):
    sizes = net.Concat([1, 30], net.Shape("x", start=2), axis=0)
    return net.Resize(x, None, None, sizes, mode="linear")


def _cropped_to_the_input(net, x):
    grown = net.Resize(x, None, [1.0, 1.0, 3.0, 3.0], mode="nearest")
    return net.Slice(grown, [0, 0], net.Shape("x", start=2), [2, 3])


FLEXIBLE_ENDINGS = {
    "rounding up": lambda net, x: net.Softmax(x, axis=1),
    "counted padding": _averaged,
    "same": lambda net, x: net.conv(x, 30, 4, 3, 3, strides=[2, 2], auto_pad="SAME_UPPER"),
    "dilated": lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2]),
    "global average": lambda net, x: net.Flatten(net.GlobalAveragePool(x)),
    "global max": lambda net, x: net.GlobalMaxPool(x),
    "reshape": lambda net, x: net.Reshape(x, net.Concat([5, 6], net.Shape(x, start=2), axis=0)),
    "resize": _resized_to_the_input,
    "crop": _cropped_to_the_input,
}


@pytest.mark.parametrize("ending", FLEXIBLE_ENDINGS)
def test_one_loaded_file_is_exact_at_every_size(ending, tmp_path):
    net = residual_net(declared=(1, 3, "h", "w"))
    FLEXIBLE_ENDINGS[ending](net, "y")
    path = net.save(tmp_path)
    artifact = Artifact(path, "mnn", shapes={"x": (1, 3, (8, 40), (8, 40))})
    sizes = [(8, 8), (9, 40), (40, 11), (12, 13), (13, 12), (31, 31), (8, 8)]
    feeds = {str(turn): net.noise(1, 3, *size) for turn, size in enumerate(sizes)}
    results = runtime(APIS).run(("in turn", artifact.path), feeds, [])
    for turn, given in feeds.items():
        (expected,) = run_onnxruntime(path, {"x": given}).values()
        assert_close(results[turn], expected, label=str(given.shape))


def test_a_file_over_2_gib_is_refused_before_any_weight_is_read():
    x = placeholder((1, 30_000))
    weights = constant(np.broadcast_to(np.float32(1), (20_000, 30_000)))
    y = compose.unary("relu", apply(ops.Linear(), x, weights))
    with pytest.raises(ModelError, match=r"2\.24 GiB.*less than 2 GiB"):
        draft_artifact(Program.of(Graph([Port("x", x)], [Port("y", y)])), "mnn", options_of())


def test_writing_imports_nothing_of_mnn():
    code = "import sys, poolbuild.writers.mnn; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "poolbuild.writers.mnn.writer" in loaded
    assert not {"MNN", "flatbuffers"} & set(loaded)
