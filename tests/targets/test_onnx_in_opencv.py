"""The onnx target's files in OpenCV, which reads ONNX less faithfully than onnxruntime does."""

import numpy as np
import onnx
import pytest

from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError
from tests.support.compiling import Artifact, assert_close, read, runtime
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import CATALOGUE, ints
from tests.support.pool_cases import CASE_FILES, case_arrays, load_cases, write_case

OPENCV = "tests.support.opencv_onnx"
# By catalogue entry, the outputs that OpenCV refuses. docs/back-ends.md has the causes.
BEYOND_OPENCV = {
    "activations": ["celu14"],
    "assignments": ["scatternd2"],
    "comparisons_and_casts": ["where3", "cast7"],
    "indices_and_unpooling": ["maxpool0", "maxpool3"],
    "odd_ports": ["add3"],
    "pads": ["pad2", "pad4"],
    "reductions": ["reducesum11"],
    "regions": ["roialign0", "roialign1", "roialign2", "roialign3", "maxroipool4"],
    "transposed_convolutions": ["convtranspose7", "convtranspose8"],
}


def in_opencv(source, feeds, output):
    return runtime(OPENCV).run(Artifact(source, "onnx").path, feeds, [output])[output]


def assert_right_in_opencv(net, output, folder):
    """OpenCV refuses an input that nothing reads, so the source gets none."""
    model, path = net.model(output), folder / "net.onnx"
    onnx.save(model, path)
    expected = run_onnxruntime(path, net.feeds)[output]
    graph = read(path).graph()
    feeds = {port.name: net.feeds[port.name] for port in graph.inputs if port.node in graph.nodes}
    pruned = onnx.utils.Extractor(model).extract_model(list(feeds), [output])
    onnx.save(pruned, path)
    # It gives a vector as a column.
    actual = in_opencv(path, feeds, output)
    assert_close(actual.ravel() if expected.ndim < 2 else actual, expected, 2e-4, output)


@pytest.mark.parametrize("file", CASE_FILES)
def test_every_pool_is_right_or_is_an_lp_pool_and_refused(file, tmp_path):
    for case in load_cases(file):
        given, expected = case_arrays(case)
        try:
            actual = in_opencv(write_case(case, tmp_path), {"x": given}, "y")
        except RuntimeFailedError as error:
            assert case.get("op") == "LpPool" and "LpPool" in str(error), case["id"]
        else:
            assert_close(actual, expected, 1e-5, case["id"])


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue(name, tmp_path):
    build, opset = CATALOGUE[name]
    net, failed = Net(opset), {}
    for output in build(net):
        try:
            assert_right_in_opencv(net, output, tmp_path)
        except RuntimeFailedError as error:
            failed[output] = error
    assert [output.partition("_")[0] for output in failed] == BEYOND_OPENCV.get(name, []), (
        f"if the fault is OpenCV's own, list it in BEYOND_OPENCV: {failed}"
    )


def test_a_squeeze_and_excite_gate_is_not_taken_for_a_hard_swish(tmp_path):
    net = Net()
    x = net.conv(net.input((1, 3, 5, 5)), 3, 8, 1, 1)
    gate = net.HardSigmoid(net.conv(net.GlobalAveragePool(x), 8, 8, 1, 1), alpha=1 / 6)
    assert_right_in_opencv(net, net.Mul(gate, x), tmp_path)


def whole(net, shape, name="x"):
    """Integers other than 0."""
    values = net.random.integers(1, 9, shape) * net.random.choice([-1, 1], shape)
    return net.input(shape, name, values)


def vector(net, name="x"):
    return net.Reshape(net.input((2, 4), name), ints(-1))


def pooled(net, declared=None):
    x = net.input((2, 3, 6, 6), declared=declared)
    return net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)


def values_plus_indices(net):
    values, indices = pooled(net)
    return net.Add(values, net.Cast(indices, to=1))


def through(to, make):
    return lambda net: net.Cast(net.Cast(make(net, net.Mul(net.input((2, 8)), 3.0)), to=to), to=1)


# OpenCV ran each of these in its plain form, and gave wrong values.
MISREAD = {
    "unpooling": lambda net: net.MaxUnpool(*pooled(net), kernel_shape=[2, 2], strides=[2, 2]),
    "indices": values_plus_indices,
    "a cast to integers": through(7, lambda net, x: x),
    "a cast of clipped values": through(6, lambda net, x: net.Clip(x, 0.0, 4.0)),
    "a cast of rounded values, clipped": through(
        6, lambda net, x: net.Clip(net.Round(x), -1.5, 2.5)
    ),
    "a cast to booleans": through(9, lambda net, x: net.Relu(x)),
    "an integer quotient": lambda net: net.Div(whole(net, (3, 5)), whole(net, (3, 5), "y")),
    "a pad of integers": lambda net: net.Pad(whole(net, (2, 3)), ints(0, 1, 1, 0), np.int64(7)),
    "GELU on five axes": lambda net: net.Gelu(net.input((1, 2, 3, 4, 5))),
    "a mean of three axes": lambda net: net.GlobalAveragePool(net.input((2, 3, 4, 5, 6))),
    "a max of four axes": lambda net: net.ReduceMax(net.input((2, 3, 4, 5, 6)), ints(0, 2, 3, 4)),
    "a vector and a number": lambda net: net.Mul(vector(net), 2.0),
    "a vector and a constant": lambda net: net.Sub(vector(net), net.noise(8)),
    "a vector and a matrix": lambda net: net.Add(net.input((8, 8), "y"), vector(net)),
    "a tiled vector": lambda net: net.Tile(vector(net), ints(2)),
    "computed indices": lambda net: net.Gather(net.input((9, 4), "y"), whole(net, (3,))),
    "an input joined to a constant": lambda net: net.Concat(
        net.noise(1, 3), net.input((1, 3)), axis=0
    ),
    "broadcast matrices": lambda net: net.MatMul(net.input((2, 3, 4, 5)), net.noise(2, 1, 5, 6)),
    "no softplus": lambda net: net.Log(net.Add(net.Exp(net.input((2, 3))), 2.0)),
}


@pytest.mark.parametrize("name", MISREAD)
def test_a_form_that_opencv_misreads_is_avoided(name, tmp_path):
    net = Net(20)
    output = MISREAD[name](net)
    source = net.save(tmp_path, output)
    expected = run_onnxruntime(source, net.feeds)[output]
    artifact = Artifact(source, "onnx")
    assert_close(artifact.run(net.feeds)[output], expected, 1e-5)
    actual = runtime(OPENCV).run(artifact.path, net.feeds, [output])[output]
    assert_close(actual.ravel() if expected.ndim < 2 else actual, expected, 1e-5)


def test_indices_count_across_planes_of_any_size(tmp_path):
    net = Net()
    _, indices = pooled(net, declared=("n", 3, "side", "side"))
    source = net.save(tmp_path, indices)
    artifact = Artifact(source, "onnx", sizes={"n": "1..3", "side": "4..9"})
    for shape in ((1, 3, 4, 4), (3, 3, 9, 9)):
        feeds = {"x": net.noise(*shape)}
        expected = run_onnxruntime(source, feeds)[indices]
        np.testing.assert_array_equal(artifact.run(feeds)[indices], expected)
