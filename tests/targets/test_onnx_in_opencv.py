"""The onnx target's files in OpenCV, which reads ONNX less faithfully than onnxruntime does."""

import numpy as np
import onnx
import pytest

from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError
from tests.conformance.opencv_forms import MISREAD, pooled
from tests.support.compiling import Artifact, assert_close, read, runtime
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import CATALOGUE
from tests.support.pool_cases import CASE_FILES, case_arrays, load_cases, write_case

OPENCV = "tests.support.opencv_onnx"
# By catalogue entry, the outputs that OpenCV refuses. docs/targets.md has the causes.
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
