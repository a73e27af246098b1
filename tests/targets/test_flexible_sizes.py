import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError
from tests.support import apple
from tests.support.apple import ct
from tests.support.compiling import (
    FLEXIBLE_TARGETS,
    Artifact,
    assert_close,
    assert_outputs_close,
    runtime,
)
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints

RANGES = {"x": ((1, 3), 3, (12, 40), (12, 48))}
SIZES = [(1, 12, 12), (1, 13, 12), (2, 14, 15), (1, 15, 16), (3, 16, 17), (1, 17, 48), (1, 40, 19)]


def pools(net, x):
    up = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
    return [
        net.MaxPool(x, **up),
        net.MaxPool(x, kernel_shape=[2, 2], strides=[3, 3], ceil_mode=1),
        net.AveragePool(x, **up),
        net.AveragePool(x, pads=[1] * 4, count_include_pad=1, **up),
        net.MaxPool(x, dilations=[2, 2], pads=[1] * 4, **up),
        net.AveragePool(x, dilations=[2, 1], pads=[1] * 4, **up),
        net.LpPool(x, **up),
        net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
        net.GlobalMaxPool(x),
        net.Flatten(net.GlobalAveragePool(x)),
    ]


def segmenter(net, x):
    small = net.Relu(net.conv(x, 3, 4, 3, 3, strides=[2, 2], auto_pad="SAME_UPPER"))
    sizes = net.Concat(net.Shape(small, end=2), net.Shape(x, start=2), axis=0)
    grown = net.ConvTranspose(small, net.weights(4, 3, 4, 4), strides=[2, 2])
    cropped = net.Slice(grown, ints(1, 1), net.Add(net.Shape(x, start=2), 1), ints(2, 3))
    return [
        net.Softmax(net.Resize(small, None, None, sizes, mode="linear"), axis=1),
        net.Resize(small, None, [1.0, 1, 2, 2]),
        net.Resize(small, None, [1.0, 1, 2, 2], mode="linear"),
        net.Add(cropped, x),
    ]


def detector(net, x):
    boxes = net.Transpose(net.conv(x, 3, 8, 3, 3), perm=[0, 2, 3, 1])
    batch, rest = net.Shape(x, end=1), net.Shape(x, start=2)
    bins = net.Softmax(net.Reshape(x, ints(0, 3, 1, -1)), axis=1)
    return [
        net.conv(bins, 3, 1, 1, 1),
        net.Reshape(boxes, net.Concat(batch, ints(-1, 4), axis=0)),
        net.Reshape(
            net.Relu(net.Reshape(x, ints(0, 3, -1))), net.Concat(batch, ints(3), rest, axis=0)
        ),
        net.Slice(x, ints(1, -3), ints(-2, 2**31), ints(2, 3)),
    ]


def size_arithmetic(net, x):
    sizes = net.Shape(x, start=2)
    height, axes = net.Slice(sizes, ints(0), ints(1)), ints(2, 3)
    scaled = net.Cast(net.Floor(net.Mul(net.Cast(sizes, to=1), 0.7)), to=7)
    is_even = net.Not(net.Cast(net.Mod(sizes, 2), to=9))
    stops = [
        scaled,
        net.Div(net.Neg(sizes), 5),
        net.Sub(net.Mod(net.Neg(sizes), 5, fmod=1), 1),
        net.Add(net.Mod(100, sizes), 1),
        net.Abs(net.Sub(5, sizes)),
        net.Where(is_even, sizes, net.Sub(sizes, 1)),
    ]
    doubling = net.Div(net.Cast(net.Mul(height, 2), to=1), net.Cast(height, to=1))
    return [
        *(net.Slice(x, ints(0, 0), stop, axes) for stop in stops),
        net.Resize(x, None, net.Concat([1.0, 1], doubling, doubling, axis=0)),
    ]


def attention(net, x):
    tokens = net.Transpose(net.Reshape(x, ints(0, 3, -1)), perm=[0, 2, 1])
    query, key, _ = net.Split(tokens, axis=2, num_outputs=3, outputs=3)
    gate = net.Expand(net.Sigmoid(net.GlobalAveragePool(x)), net.Shape(x))
    normal = net.LayerNormalization(tokens, net.noise(3))
    return [normal, net.Mul(query, key), net.Gather(tokens, 0, axis=1), net.Mul(x, gate), gate]


def pyramid(net, x):
    sizes = net.Shape(x, start=2)
    halved = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    doubled = net.Resize(halved, None, [1.0, 1, 2, 2])
    missing = net.Concat(ints(0, 0), net.Sub(sizes, net.Shape(doubled, start=2)), axis=0)
    strided = net.conv(x, 3, 3, 3, 3, strides=[2, 2], pads=[1] * 4)
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return [
        net.Add(x, net.Pad(doubled, missing, None, ints(2, 3))),
        net.Add(x, net.Pad(doubled, missing, None, ints(2, 3), mode="reflect")),
        net.Add(x, net.Resize(strided, None, None, net.Shape(x), **floor)),
        net.Gather(x, -1, axis=2),
    ]


def grids(net, x):
    height, width = (net.Gather(net.Shape(x), axis) for axis in (2, 3))
    rows = net.Unsqueeze(net.Range(0, height, 1), ints(1))
    columns = net.Range(0.5, net.Cast(width, to=1), 1.0)
    return [
        net.Add(x, net.Cast(net.Expand(rows, net.Shape(x, start=2)), to=1)),
        net.Add(x, net.Div(columns, net.Sqrt(net.Cast(width, to=1)))),
        net.Concat(x, net.ConstantOfShape(net.Shape(x)), axis=1),
        net.Div(x, net.Sub(net.Cast(net.Mul(height, width), to=1), 1.0)),
    ]


def sizes_as_values(net, x):
    height = net.Gather(net.Shape(x), 2)
    return [
        net.Range(height, 0, -1),
        net.ReduceMax(net.Shape(x)),
        net.Gather(np.arange(50), net.Shape(x)),
        net.Shape(x),
        net.Cast(height, to=1),
        net.Clip(x, None, net.Sub(net.Cast(height, to=1), 15.0)),
    ]


def along_a_flexible_axis(net, x):
    width = net.Shape(x, start=3)
    picks = net.ArgMax(x, axis=3)
    return [
        net.Slice(x, ints(-1), ints(-(2**40)), ints(3), ints(-1)),
        net.Slice(x, ints(-2, 3), ints(1, 20), ints(2, 3), ints(-3, 2)),
        net.Slice(net.noise(2, 64), ints(0), width, ints(1)),
        net.Gather(x, ints(0, -1, 5, -12), axis=3),
        net.GatherElements(x, picks, axis=3),
        net.CumSum(x, 3),
        net.CumSum(x, 2, exclusive=1, reverse=1),
        net.CumSum(net.Cast(net.Greater(x, -2.0), to=7), 3),
        net.Tile(net.ReduceMax(x, ints(3)), net.Concat(ints(1, 1, 2), width, axis=0)),
        *(net.Pad(x, ints(0, 0, 2, 1, 0, 0, 0, 3), mode=m) for m in ("reflect", "edge", "wrap")),
        *net.Split(x, axis=3, num_outputs=2, outputs=2),
    ]


def same_padding(net, x):
    window = {"kernel_shape": [3, 4], "strides": [2, 3]}
    return [
        layer
        for mode in ("SAME_UPPER", "SAME_LOWER")
        for layer in (
            net.conv(x, 3, 2, 3, 4, strides=[2, 3], auto_pad=mode),
            net.MaxPool(x, auto_pad=mode, **window),
            net.AveragePool(x, auto_pad=mode, **window),
            net.AveragePool(x, auto_pad=mode, count_include_pad=1, **window),
        )
    ]


def resizes(net, x):
    corners = {"coordinate_transformation_mode": "align_corners"}
    fixed = net.Concat(net.Shape(x, end=2), ints(9, 20), axis=0)
    return [
        net.Resize(x, None, [1.0, 1, 0.5, 0.5], mode="linear"),
        net.Resize(x, None, [1.0, 1, 0.7, 1.5], mode="linear"),
        net.Resize(x, None, [1.0, 1, 1.5, 0.75]),
        net.Resize(x, None, [1.0, 1, 2, 3], mode="linear", **corners),
        net.Resize(x, None, [1.0, 1, 2, 2], mode="cubic"),
        net.Resize(x, None, None, fixed, mode="linear"),
        net.Resize(x, None, None, fixed),
    ]


LAYERS = [
    *(pools, segmenter, detector, size_arithmetic, attention, pyramid, grids),
    *(sizes_as_values, along_a_flexible_axis, same_padding, resizes),
]


def flexible(folder, layers):
    net = Net()
    outputs = layers(net, net.input((1, 3, 12, 12), declared=["N", 3, "H", "W"]))
    return net, net.save(folder, *outputs)


@pytest.mark.parametrize("layers", LAYERS)
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
@pytest.mark.sweep
def test_one_artifact_is_right_at_every_size(target, layers, tmp_path):
    net, path = flexible(tmp_path, layers)
    artifact = Artifact(path, target, shapes=RANGES)
    for batch, height, width in SIZES:
        feeds = {"x": net.noise(batch, 3, height, width) - 2}
        assert_outputs_close(artifact.run(feeds), run_onnxruntime(path, feeds))
    verdict = artifact.verdict()
    assert (verdict.passed, verdict.detail) == (True, "at 13 sizes")


@pytest.mark.parametrize("layers", LAYERS)
def test_apple_loads_and_reexports_flexible_programs(layers, tmp_path):
    package = Artifact(
        flexible(tmp_path, layers)[1], "mlpackage", shapes=RANGES, precision="fp16"
    ).path
    apple.assert_apple_reexports_it_unchanged(package, tmp_path)


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_a_list_of_shapes(target, tmp_path):
    net, path = flexible(tmp_path, pools)
    shapes = [(1, 3, 20, 16), (2, 3, 13, 15), (1, 3, 13, 32)]
    artifact = Artifact(path, target, shapes={"x": shapes})
    for shape in shapes:
        feeds = {"x": net.noise(*shape)}
        assert_outputs_close(artifact.run(feeds), run_onnxruntime(path, feeds))
    if target == "mlpackage":
        with pytest.raises(RuntimeFailedError, match="doesn't take the shape"):
            artifact.run({"x": net.noise(1, 3, 20, 32)})


@pytest.mark.parametrize(
    ("setting", "request_"),
    [
        (
            (1, 3, (12, 40), (12, 48)),
            lambda: ct.Shape((1, 3, ct.RangeDim(12, 40), ct.RangeDim(12, 48))),
        ),
        (
            [(1, 3, 20, 16), (1, 3, 13, 15)],
            lambda: ct.EnumeratedShapes([(1, 3, 20, 16), (1, 3, 13, 15)]),
        ),
    ],
)
def test_the_interface_is_the_one_that_apple_writes(setting, request_, tmp_path):
    _, path = flexible(tmp_path, lambda net, x: [net.Relu(x, outputs=["y"])])
    ours = apple.spec_of(Artifact(path, "mlpackage", shapes={"x": setting}).path)
    mb, shape = ct.converters.mil.Builder, request_()
    program = mb.program(input_specs=[mb.TensorSpec(shape.symbolic_shape)])(
        lambda x: mb.relu(x=x, name="y")
    )
    options = {"inputs": [ct.TensorType("x", shape)], "compute_precision": ct.precision.FLOAT32}
    theirs = apple.convert(program, tmp_path / "apple.mlpackage", **options)
    assert ours.description.input == theirs.description.input
    assert ours.description.output == theirs.description.output
    assert ours.mlProgram.functions == theirs.mlProgram.functions


def test_a_layer_that_needs_one_size_is_named(tmp_path):
    _, path = flexible(
        tmp_path, lambda net, x: [net.Gemm(net.Flatten(x), net.weights(432, 2), name="fc")]
    )
    with pytest.raises(ModelError, match=r"layer 'fc'.*432\.\.5760"):
        Artifact(path, "mlpackage", shapes=RANGES)


def test_a_flexible_size_is_refused_as_a_parameter(tmp_path):
    def build(net, x):
        return [net.Resize(x, None, net.Cast(net.Shape(x), to=1), mode="linear", antialias=1)]

    _, path = flexible(tmp_path, build)
    with pytest.raises(ModelError, match="size of a flexible axis"):
        Artifact(path, "onnx", shapes=RANGES)


@pytest.mark.parametrize("join", ["Add", "Concat"])
def test_branches_that_differ_at_odd_sizes_are_explained(join, tmp_path):
    def branches(net, x):
        halves = [net.Slice(x, ints(first), ints(99), ints(2), ints(2)) for first in (0, 1)]
        return [net.Add(*halves) if join == "Add" else net.Concat(*halves, axis=1)]

    with pytest.raises(ModelError, match="at some sizes of the flexible input"):
        Artifact(flexible(tmp_path, branches)[1], "onnx", shapes=RANGES)


def test_only_the_unknown_layer_is_blamed(tmp_path):
    _, path = flexible(
        tmp_path, lambda net, x: [net.Add(net.Swirl(x, domain="acme"), x, name="sum")]
    )
    with pytest.raises(ModelError, match="Swirl") as caught:
        Artifact(path, "onnx", shapes=RANGES)
    assert "'sum'" not in caught.value.cause


@pytest.mark.parametrize("target", ["mlmodel", "circle"])
def test_other_targets_refuse(target, tmp_path):
    with pytest.raises(ModelError, match="flexible input sizes"):
        Artifact(flexible(tmp_path, pools)[1], target, shapes=RANGES)


@needs_corpus
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_mtcnn_matches_opencv_at_ten_sizes(target, tmp_path):
    source = CORPUS / "caffe/mtcnn-det1/det1.prototxt"
    artifact = Artifact(source, target, tmp_path, shapes={"data": (1, 3, (12, 512), (12, 512))})
    random = np.random.default_rng(0)
    for size in [
        (12, 12),
        (13, 13),
        (14, 15),
        (15, 14),
        (31, 64),
        (64, 33),
        (99, 100),
        (128, 128),
        (255, 12),
        (511, 512),
    ]:
        feeds = {"data": random.uniform(-1, 1, (1, 3, *size)).astype("f")}
        files = source, source.with_suffix(".caffemodel")
        expected = runtime("poolbuild.verify.runtimes.opencv").run(
            files, feeds, ["conv4-2", "prob1"]
        )
        for name, value in artifact.run(feeds).items():
            # MNN's Winograd convolution rounds coarsely.
            assert_close(
                value, expected[name], 3e-3 if target == "mnn" else 2e-4, f"{name} at {size}"
            )
