"""What MMdnn doesn't record is taken from the graph's origin or a setting, and never guessed."""

import numpy as np
import pytest

import poolbuild
from poolbuild.verify.runtimes.onnxruntime import onnxruntime
from tests.support.mmdnn_cases import spread
from tests.support.mmdnn_nets import data_input, node, write_graph

SIZES = (5, 6, 8)
X = np.random.RandomState(0).normal(size=(1, *SIZES)).astype(np.float32)
ONES, NO_PADS, AROUND = [1, 1, 1, 1], [0] * 8, [0, 1, 1, 0] * 2
# The attributes that each of MMdnn 0.3.1's parsers gives a convolution, and a padded pool.
PARSERS = {
    "caffe": ({"group": 1}, {}),
    "keras": ({"auto_pad": "VALID", "dilations": ONES}, {"auto_pad": "SAME_LOWER"}),
    "tensorflow": ({"auto_pad": "VALID", "data_format": "NHWC"}, {"auto_pad": "SAME_UPPER"}),
    "pytorch": ({"group": 1, "dilations": ONES}, {"dilations": ONES}),
    "mxnet": ({"group": 1, "dilations": ONES}, {"global_pooling": False}),
    "coreml": ({"group": 1, "dilations": ONES, "isDeconvolution": False}, {"auto_pad": "SAME"}),
    "paddle": ({"group": 1, "dilation": ONES}, {"global_pooling": False, "auto_pad": "SAME"}),
}


@pytest.fixture
def run(tmp_path):
    """Converts a layer behind a parser's convolution that changes nothing, and runs it on X."""

    def run(parser, layer, settings=None):
        plain = {"kernel_shape": [1, 1, 8, 8], "strides": ONES, "pads": NO_PADS, "use_bias": False}
        first = node("t", "Identity", "x", SIZES)
        if parser:
            first = node("t", "Conv", "x", SIZES, **plain, **PARSERS[parser][0])
        weights = {"t": {"weights": np.eye(8, dtype=np.float32)[None, None]}}
        write_graph(tmp_path / "net.pb", [data_input("x", *SIZES), first, layer], weights)
        result = poolbuild.convert_model(
            tmp_path / "net.pb", tmp_path / "out.onnx", settings=settings
        )
        if result.error:
            return str(result.error)
        return onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, {"x": X})[0]

    return run


def average(parser, name="y", pads=AROUND, gives=SIZES, strides=ONES):
    more = PARSERS[parser][1] if parser else {}
    window = {"kernel_shape": [1, 3, 3, 1], "strides": strides, "pads": pads}
    return node(name, "Pool", "t", gives, pooling_type="AVG", **window, **more)


def averaged(padding):
    padded = np.pad(X, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=padding)
    return np.nanmean(np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)), (4, 5))


@pytest.mark.parametrize(
    ("parser", "padding"), [("caffe", 0), ("keras", np.nan), ("tensorflow", np.nan)]
)
def test_the_framework_tells_the_divisor(parser, padding, run):
    np.testing.assert_allclose(run(parser, average(parser)), averaged(padding), atol=1e-6)


@pytest.mark.parametrize("parser", ["pytorch", "mxnet", "coreml", "paddle", None])
def test_a_divisor_that_the_source_could_choose_needs_the_setting(parser, run):
    assert "--set average-divisor=padded" in run(parser, average(parser))
    for divisor, padding in (("padded", 0), ("input", np.nan)):
        result = run(parser, average(parser), {"average-divisor": divisor})
        np.testing.assert_allclose(result, averaged(padding), atol=1e-6)


def test_cntk_could_choose_too(run):
    assert "average-divisor" in run("keras", average("keras", name="Pooling41"))


def test_a_shape_of_minus_one_alone_was_not_recorded(run):
    layer = average("caffe")
    layer["attr"]["_output_shapes"] = {"list": {"shape": [{"dim": [{"size": "-1"}]}]}}
    np.testing.assert_allclose(run("caffe", layer), averaged(0), atol=1e-6)


def test_an_unpadded_average_needs_no_setting(run):
    result = run("pytorch", average("pytorch", pads=NO_PADS, gives=(3, 4, 8)))
    np.testing.assert_allclose(result, averaged(0)[:, 1:-1, 1:-1], atol=1e-6)


def test_same_from_core_ml_has_pads_though_the_graph_says_0(run):
    pool = average("coreml", pads=NO_PADS, gives=(3, 3, 8), strides=[1, 2, 2, 1])
    result = run("coreml", pool, {"average-divisor": "input"})
    np.testing.assert_allclose(result, averaged(np.nan)[:, ::2, 1::2], atol=1e-6)


# Where TensorFlow's kernels put output cell i of m, in an input of n.
POSITIONS = {
    "asymmetric": lambda i, n, m: i * n / m,
    "align-corners": lambda i, n, m: i * (n - 1) / (m - 1),
    "half-pixel": lambda i, n, m: (i + 0.5) * n / m - 0.5,
}


def resized(op, grid, sizes):
    x = X
    for axis, size in enumerate(sizes, 1):
        at = POSITIONS[grid](np.arange(size), x.shape[axis], size)
        if op == "ResizeNearestNeighbor":
            at = np.floor(at if grid == "asymmetric" else at + 0.5)
        cells = np.arange(x.shape[axis])
        weights = np.array([np.interp(at, cells, cells == cell) for cell in cells])
        x = np.moveaxis(np.tensordot(x, weights, (axis, 0)), -1, axis)
    return x


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor"])
def test_a_resize_needs_its_grid(op, run):
    layer = node("y", op, "t", (9, 4, 8))
    assert "--set resize-grid=align-corners" in run("tensorflow", layer)
    for grid in POSITIONS:
        result = run("tensorflow", layer, {"resize-grid": grid})
        np.testing.assert_allclose(result, resized(op, grid, (9, 4)), atol=1e-5)


@pytest.mark.parametrize(
    ("op", "sizes"), [("ResizeBilinear", (5, 6)), ("ResizeNearestNeighbor", (10, 12))]
)
def test_a_resize_on_which_the_grids_agree_needs_none(op, sizes, run):
    result = run("tensorflow", node("y", op, "t", (*sizes, 8)))
    for grid in POSITIONS:
        np.testing.assert_allclose(result, resized(op, grid, sizes), atol=1e-6)


@pytest.mark.parametrize(("scale", "taps"), [(2, [1, 3, 3, 1]), (3, [1, 2, 3, 2, 1])])
def test_bilinear_upsampling_from_mxnet_is_a_transposed_convolution(scale, taps, run):
    layer = node("y", "UpSampling2D", "t", scales=[scale] * 2, interpolation_type="bilinear")
    assert "--set resize-grid=zero-border" in run("mxnet", layer)
    line = np.array(taps) * scale / sum(taps)
    expected = spread(X, np.multiply.outer(np.outer(line, line), np.eye(8)), scale)
    result = run("mxnet", layer, {"resize-grid": "zero-border"})
    np.testing.assert_allclose(result, expected[:, 1:-1, 1:-1], atol=1e-5)


def lrn(size, **more):
    return node("y", "LRN", "t", SIZES, size=size, alpha=0.5, beta=0.75, **more or {"bias": 2.0})


def normalised(radius, alpha):
    sums = [np.square(X[..., max(c - radius, 0) : c + radius + 1]).sum(3) for c in range(8)]
    return X / (2 + alpha * np.stack(sums, 3)) ** 0.75


FROZEN = {"bias": 2.0, "dtype": "float32"}


@pytest.mark.parametrize(
    ("parser", "layer", "radius", "alpha"),
    [
        ("caffe", lrn(3), 1, 0.5 / 3),
        ("caffe", lrn(3, k=2.0), 2, 0.5 / 5),
        ("mxnet", lrn(5), 2, 0.5 / 5),
        ("tensorflow", lrn(4), 3, 0.5 / 7),
        ("tensorflow", lrn(2, **FROZEN), 2, 0.5),
        ("tensorflow", lrn(1), 0, 0.5),
    ],
)
def test_the_graph_tells_the_size_of_an_lrn(parser, layer, radius, alpha, run):
    np.testing.assert_allclose(run(parser, layer), normalised(radius, alpha), atol=1e-5)


@pytest.mark.parametrize(
    ("parser", "layer", "meaning", "radius", "alpha"),
    [
        (None, lrn(3), "radius-plus-one", 2, 0.5 / 5),
        ("paddle", lrn(3), "window", 1, 0.5 / 3),
        ("tensorflow", lrn(5), "window", 2, 0.5 / 5),
        ("tensorflow", lrn(5), "radius-plus-one", 4, 0.5 / 9),
        ("tensorflow", lrn(5, **FROZEN), "radius", 5, 0.5),
    ],
)
def test_an_lrn_that_releases_wrote_differently_needs_the_setting(
    parser, layer, meaning, radius, alpha, run
):
    assert f"--set lrn-size={meaning} " in run(parser, layer)
    result = run(parser, layer, {"lrn-size": meaning})
    np.testing.assert_allclose(result, normalised(radius, alpha), atol=1e-5)
