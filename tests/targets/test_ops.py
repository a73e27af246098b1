"""Every op in every target's runtime, against onnxruntime on the source."""

import pytest

from tests.support.compiling import EVERY_TARGET, Artifact, assert_outputs_close, read
from tests.support.onnx_nets import run_onnxruntime
from tests.support.op_catalogue import CATALOGUE, write


@pytest.mark.parametrize("name", CATALOGUE)
def test_reference(name, tmp_path):
    path, feeds = write(name, tmp_path)
    graph = read(path).graph()
    values = graph.run(feeds)
    assert_outputs_close(
        {p.name: values[p.node] for p in graph.outputs}, run_onnxruntime(path, feeds)
    )


@pytest.mark.parametrize("name", CATALOGUE)
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_artifact(target, name, tmp_path):
    path, feeds = write(name, tmp_path)
    assert_outputs_close(Artifact(path, target).run(feeds), run_onnxruntime(path, feeds), 2e-4)


@pytest.mark.parametrize("name", CATALOGUE)
@pytest.mark.parametrize("target", ["mlpackage", "mlmodel", "onnx"])
def test_artifact_in_half_precision(target, name, tmp_path):
    path, feeds = write(name, tmp_path)
    results = Artifact(path, target, precision="fp16").run(feeds)
    assert_outputs_close(results, run_onnxruntime(path, feeds), 1e-2)


@pytest.mark.parametrize("name", CATALOGUE)
def test_onnx_artifact_passes_the_full_checker(name, tmp_path):
    import onnx

    path, _ = write(name, tmp_path)
    model = onnx.load(Artifact(path, "onnx").path)
    onnx.checker.check_model(model, full_check=True)
    assert not {a.name for n in model.graph.node for a in n.attribute} & {"auto_pad", "ceil_mode"}
