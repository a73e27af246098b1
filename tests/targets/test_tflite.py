"""The tflite and circle targets, as the formats' own bindings and runtimes see them."""

from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import TensorProto, numpy_helper

from poolbuild import convert_model
from poolbuild.errors import ModelError
from poolbuild.targets import TARGETS
from tests.support.compiling import (
    EVERY_TARGET,
    Artifact,
    assert_close,
    assert_outputs_close,
    runtime,
)
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.random_graphs import RandomGraph

both = pytest.mark.parametrize(
    "target", [param for param in EVERY_TARGET if param.values[0] in ("tflite", "circle")]
)
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def operators(artifact):
    model = schema.ModelT.InitFromPackedBuf(artifact.path.read_bytes())
    codes = [model.operatorCodes[op.opcodeIndex] for op in model.subgraphs[0].operators]
    return [OP_NAMES[code.builtinCode] for code in codes]


def checked(net, target, folder, *outputs, tolerance=1e-4, **options):
    path = net.save(folder, *outputs)
    artifact = Artifact(path, target, **options)
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds), tolerance)
    return artifact


def small_network():
    """Each kind of weights, large enough to be quantised."""
    net = Net()
    x = net.conv(net.input((2, 3, 9, 9)), 3, 128, 3, 3, name="stem", pads=[1] * 4)
    x = net.conv(net.Relu(x, outputs=["early"]), 128, 128, 3, 3, group=128)
    x = net.conv(net.Clip(x, 0.0, 6.0, outputs=["middle"]), 128, 32, 3, 3, group=2)
    x = net.ConvTranspose(x, net.weights(32, 16, 2, 2), strides=[2, 2], outputs=["map"])
    net.Gemm(net.Flatten(x), net.weights(10, 1600), transB=1, outputs=["scores"])
    return net


@both
@pytest.mark.parametrize("steps", [1, 4])
def test_random_graphs_match_onnxruntime(target, steps, tmp_path):
    for seed in range(160 // steps):
        graph = RandomGraph(1000 * steps + seed, steps)
        checked(graph.net, target, tmp_path, *graph.outputs, tolerance=2e-4)


@both
def test_an_ordinary_network_is_one_transpose_and_an_op_per_layer(target, tmp_path):
    net = Net()
    x = net.Relu(net.batch_norm(net.conv(net.input((1, 3, 8, 8)), 3, 4, 3, 3, pads=[1] * 4), 4))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    x = net.Clip(net.Add(x, net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4)), 0.0, 6.0)
    x = net.GlobalAveragePool(net.Softmax(net.Concat(x, x, axis=1), axis=1))
    net.Gemm(net.Flatten(x), net.weights(8, 5))
    assert " ".join(operators(checked(net, target, tmp_path))) == (
        "TRANSPOSE CONV_2D MAX_POOL_2D AVERAGE_POOL_2D ADD CONCATENATION SOFTMAX MEAN RESHAPE "
        "FULLY_CONNECTED"
    )


@both
@pytest.mark.parametrize("axes", [1, 3])
def test_other_ranks_stay_channels_last_between_layers(target, axes, tmp_path):
    net = Net()
    x = net.input((2, 4, *[7] * axes))
    for kernel in ([2] + [1] * (axes - 1), [3] * axes):
        x = net.MaxPool(net.Relu(net.conv(x, 4, 4, *kernel)), kernel_shape=[2] * axes)
    found = Counter(operators(checked(net, target, tmp_path)))
    assert (found["TRANSPOSE"], found["RELU"]) == (2, 0)


@both
def test_a_channel_shuffle_takes_one_transpose(target, tmp_path):
    net = Net()
    x = net.Reshape(net.conv(net.input((2, 3, 4, 5)), 3, 6, 1, 1), [2, 2, 3, 4, 5])
    net.conv(net.Reshape(net.Transpose(x, perm=[0, 2, 1, 3, 4]), [2, 6, 4, 5]), 6, 2, 1, 1)
    assert operators(checked(net, target, tmp_path)).count("TRANSPOSE") == 2 + 1


@both
@pytest.mark.parametrize("activation", ["Relu", "Neg"])
def test_a_max_pool_pads_with_zeros_only_where_they_cannot_win(target, activation, tmp_path):
    lowest = ("PAD", "ADD") if target == "tflite" else ("PADV2",)
    padding = ("PAD",) if activation == "Relu" else lowest
    net = Net()
    x = getattr(net, activation)(net.Abs(net.Tanh(net.input((1, 2, 6, 6)))))
    net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    assert checked(net, target, tmp_path).made.lowering == ((*padding, "MAX_POOL_2D"),)


@pytest.mark.parametrize("kernel", [2, 3])
def test_padding_never_wins_against_values_beyond_half_precision(kernel, tmp_path):
    net = Net()
    x = net.input((1, 2, 6, 6), value=np.abs(net.noise(1, 2, 6, 6)) * np.float32(-1e30))
    net.MaxPool(x, kernel_shape=[kernel] * 2, strides=[2, 2], pads=[1] * 4)
    checked(net, "tflite", tmp_path, tolerance=0)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_an_average_that_counts_its_padding_is_one_exact_op(precision, tmp_path):
    net = Net()
    x = net.input((1, 128, 5, 5))
    net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    artifact = checked(net, "tflite", tmp_path, tolerance=1e-6, precision=precision)
    assert artifact.made.lowering == (("DEPTHWISE_CONV_2D",),)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_no_op_is_too_new_for_the_older_gpu_delegate(precision, tmp_path):
    net = small_network()
    rectified = net.Relu(net.ConvTranspose("map", net.weights(16, 16, 2, 2), strides=[2, 2]))
    path = Artifact(net.save(tmp_path, "scores", rectified), "tflite", precision=precision).path
    codes = schema.ModelT.InitFromPackedBuf(path.read_bytes()).operatorCodes
    versions = {(OP_NAMES[code.builtinCode], code.version) for code in codes}
    newest = {"CONV_2D": 6, "DEQUANTIZE": 3, "TRANSPOSE_CONV": 3}
    assert {(op, version) for op, version in versions if version > newest.get(op, 1)} == set()
    # It keeps out the runtimes that would misread a scale per channel.
    assert ("CONV_2D", 6) in versions


def _unpooled_from_elsewhere(net, x):
    indices = net.input((1, 1, 48, 48), "indices", np.arange(48 * 48).reshape(1, 1, 48, 48))
    net.MaxUnpool(x, indices, kernel_shape=[1, 1], name="risky")


def _masked_pool(net, x):
    net.MaxPool(net.Where(np.eye(48, dtype=bool), -2e4, x), kernel_shape=[2, 2], name="risky")


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (lambda net, x: net.Mul(net.Relu(x), -1e9, name="risky"), "a constant"),
        (_unpooled_from_elsewhere, "digits"),
        (_masked_pool, "-10,000"),
    ],
)
def test_what_only_some_gpus_get_right_is_left_to_the_cpu(layers, cause, tmp_path):
    net = Net()
    layers(net, net.input((1, 1, 48, 48)))
    made = Artifact(net.save(tmp_path), "tflite").made
    off = {x["layer"]: x["cause"] for x in made.contents["off_accelerator"]}
    assert cause in off["risky"] and not made.warnings


@both
def test_outputs_may_be_inputs_constants_twins_or_read_again(target, tmp_path):
    net = Net()
    x, _ = net.input((2, 3)), net.input((4,), "unused")
    early = net.Neg(x)
    late = net.Cos(net.Sin(net.Exp(net.Reshape(early, [6]))))
    twins = [net.Identity(source) for source in (x, late, net.noise(2))]
    view = net.Reshape(early, [3, 2])
    checked(net, target, tmp_path, view, early, late, x, *twins)


@both
def test_layers_may_share_weights(target, tmp_path):
    net = Net()
    kernel, matrix = net.Identity(net.weights(32, 32, 3, 3)), net.Identity(net.weights(4, 4))
    x = net.input((1, 32, 4, 4))
    for _ in range(3):
        x = net.MatMul(net.Conv(x, kernel, pads=[1] * 4), matrix)
    assert checked(net, target, tmp_path).path.stat().st_size < 2 * 32 * 32 * 9 * 4


@both
def test_integer_division_is_exact_beyond_a_floats_digits(target, tmp_path):
    net = Net()
    a = net.random.integers(-(2**31) + 1, 2**31, 4000)
    a[:2] = 2**31 - 1, -(2**31) + 1
    b = np.maximum(net.random.integers(0, 2**31, 4000) >> net.random.integers(0, 31, 4000), 1)
    b[:2] = 1
    net.Div(
        net.input(a.shape, "a", a), net.input(b.shape, "b", b * net.random.choice([-1, 1], 4000))
    )
    checked(net, target, tmp_path, tolerance=0)


@both
def test_large_values_do_not_overflow_an_activation(target, tmp_path):
    net = Net(20)
    x = net.input((1, 8), value=np.array([[-1e4, -200, -90, -1e-6, 0, 90, 200, 1e4]], "f"))
    names = ("Sigmoid", "Tanh", "Softplus", "Softmax", "LogSoftmax", "Elu", "Gelu", "Erf", "Mish")
    powers = [net.Pow(x, exponent) for exponent in (2.0, 3.0)]
    checked(net, target, tmp_path, *powers, *(getattr(net, name)(x) for name in names))


@both
def test_the_mean_of_a_million_cells_does_not_drift(target, tmp_path):
    net = Net()
    image = net.noise(1, 2, 1024, 1024) * np.float32(0.01) + np.float32(1.1)
    net.GlobalAveragePool(net.input(image.shape, value=image), outputs=["mean"])
    result = Artifact(net.save(tmp_path), target).run(net.feeds)["mean"]
    assert_close(result, image.mean((2, 3), np.float64, keepdims=True), 1e-5)


@both
def test_a_step_beyond_16_bits_is_rewritten_or_refused(target, tmp_path):
    dilated, strided = Net(), Net()
    dilated.conv(dilated.input((1, 1, 40_003)), 1, 1, 2, dilations=[40_000])
    checked(dilated, target, tmp_path)
    strided.conv(strided.input((1, 1, 80_003)), 1, 1, 2, strides=[40_000], name="wide")
    with pytest.raises(ModelError, match="'wide'"):
        Artifact(strided.save(tmp_path), target)


def test_a_model_beyond_2_gib_is_refused(tmp_path):
    net, half = Net(), numpy_helper.from_array(np.array([0.5], "f"))
    x = net.input((1, 16_000))
    for _ in range(3):
        x = net.Gemm(x, net.ConstantOfShape([16_000, 16_000], value=half), transB=1)
    with pytest.raises(ModelError, match=r"net\.onnx: the file would take 2\.86 GiB"):
        Artifact(net.save(tmp_path), "tflite")


def test_the_signature_has_the_sources_names_order_and_types(tmp_path):
    net = Net()
    pixels = net.input((2, 3), "z/pixels", np.arange(250, 256, dtype=np.uint8).reshape(2, 3))
    scaled = net.Mul(net.Cast(pixels, to=TensorProto.FLOAT), net.input((3,), "gain"))
    outputs = net.ArgMax(scaled, axis=1, outputs=["top:0"]), net.Less(scaled, 0.0, outputs=["low"])
    interpreter = Interpreter(str(checked(net, "tflite", tmp_path, *outputs).path))
    ports = interpreter.get_input_details() + interpreter.get_output_details()
    assert [(port["name"], port["dtype"]) for port in ports] == [
        ("z/pixels", np.uint8),
        ("gain", np.float32),
        ("top:0", np.int64),
        ("low", np.bool_),
    ]
    expected = run_onnxruntime(tmp_path / "net.onnx", net.feeds)
    assert_outputs_close(interpreter.get_signature_runner()(**net.feeds), expected)


@both
def test_nhwc_turns_the_images_and_drops_their_transposes(target, tmp_path):
    net = Net()
    x = net.conv(net.Sub(net.input((1, 3, 5, 6)), net.noise(3, 1, 1)), 3, 4, 1, 1)
    already = net.Transpose(net.input((1, 5, 6, 4), "already"), perm=[0, 3, 1, 2])
    image = net.Sigmoid(net.Add(x, net.conv(already, 4, 4, 1, 1)), outputs=["image"])
    last = net.Transpose(image, perm=[0, 2, 3, 1], outputs=["last"])
    path = net.save(tmp_path, image, last)
    artifact, expected = Artifact(path, target, layout="nhwc"), run_onnxruntime(path, net.feeds)
    results = artifact.run(net.feeds | {"x": net.feeds["x"].transpose(0, 2, 3, 1)})
    assert_outputs_close(results, {"image": expected["last"], "last": expected["last"]})
    assert "TRANSPOSE" not in operators(artifact)
    assert [note.split(" [")[0] for note in artifact.made.warnings] == [
        "input 'x' is NHWC",
        "output 'image' is NHWC",
        "'already' stays",
        "'last' stays",
    ]


@pytest.mark.parametrize(
    # In int8, each of a convolution's two groups has a kernel of its own. In fp16, the biases
    # are narrow too, as LiteRT 1.1 to 1.3 assumes.
    ("precision", "kernels", "share", "error"),
    [("fp16", 10, 0.55, 2e-3), ("int8", 6, 0.33, 3e-2)],
)
def test_narrow_weights_are_smaller_and_close(precision, kernels, share, error, tmp_path):
    net = small_network()
    whole = checked(net, "tflite", tmp_path)
    narrow = checked(net, "tflite", tmp_path, tolerance=error, precision=precision)
    assert operators(narrow).count("DEQUANTIZE") == kernels
    assert narrow.path.stat().st_size < share * whole.path.stat().st_size

    built_in = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    plain = Interpreter(str(narrow.path), experimental_op_resolver_type=built_in)
    assert_outputs_close(plain.get_signature_runner()(**net.feeds), narrow.run(net.feeds))

    kept = Artifact(tmp_path / "net.onnx", "tflite", precision=precision, keep_fp32=("stem",))
    assert operators(kept).count("DEQUANTIZE") == kernels - (2 if precision == "fp16" else 1)


def test_a_weight_beyond_fp16_keeps_its_layer_in_fp32(tmp_path):
    net = Net()
    net.Conv(net.input((1, 2, 3, 3)), net.weights(2, 2, 1, 1) * np.float32(1e7), name="big")
    (warning,) = checked(net, "tflite", tmp_path, precision="fp16").made.warnings
    assert "'big'" in warning


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_circle_stays_fp32_and_says_so(precision, tmp_path):
    path = small_network().save(tmp_path)
    asked = Artifact(path, "circle", precision=precision)
    assert asked.path.read_bytes() == Artifact(path, "circle").path.read_bytes()
    result = convert_model(path, tmp_path / "net.circle", settings={"precision": precision})
    assert "circle stays fp32" in result.warnings[0]


@both
def test_the_runtime_shows_inner_tensors(target, tmp_path):
    net, inner = small_network(), ["early", "middle"]
    artifact = Artifact(net.save(tmp_path), target)
    shown = runtime(TARGETS[target].runtime).run(artifact.path, net.feeds, [*inner, "scores", "?"])
    expected = run_onnxruntime(net.save(tmp_path, *inner, "scores"), net.feeds)
    assert set(shown) == set(expected)
    assert_close(shown["scores"], expected["scores"])
    for name in inner:
        assert_close(shown[name].transpose(0, 3, 1, 2), expected[name])


@both
def test_the_slices_of_a_3d_convolution_share_one_view_of_its_input(target, tmp_path):
    net = Net()
    net.conv(net.input((1, 3, 4, 6, 6)), 3, 4, 3, 3, 3, pads=[1] * 6)
    model = schema.ModelT.InitFromPackedBuf(checked(net, target, tmp_path).path.read_bytes())
    (graph,) = model.subgraphs
    views = Counter(
        (op.inputs[0], tuple(graph.tensors[op.outputs[0]].shape))
        for op in graph.operators
        if OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode] == "RESHAPE"
    )
    assert set(views.values()) == {1}
