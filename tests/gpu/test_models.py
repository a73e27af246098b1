"""The example models on the GPU, and what the runner says when it can't use one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from poolbuild.verify.runtimes import litert_gpu
from tests.gpu.accelerator import assert_right_on_gpu, both_precisions
from tests.support.compiling import Artifact, assert_close, read
from tests.support.onnx_nets import Net, run_onnxruntime

pytestmark = pytest.mark.gpu
LRN = "LOCAL_RESPONSE_NORMALIZATION"
MODELS = Path(__file__).parents[2] / "models"
SOURCES = sorted(
    path for kind in ("onnx", "prototxt", "json") for path in MODELS.glob(f"*/*.{kind}")
)


@both_precisions
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_example_gives_what_it_gives_on_the_cpu(source, precision, in_fp32, tmp_path):
    """tests/networks/test_example_models.py checks the CPU against the source's own runtime."""
    artifact = Artifact(source, "tflite", tmp_path, precision=precision, integer_ports="int32")
    net = Net()
    feeds = {port.name: net.noise(*port.node.shape) for port in read(source).inputs}
    if source.stem == "encoder":
        ids = net.random.integers(1, 20, feeds["input_ids"].shape)
        feeds = {"input_ids": ids, "attention_mask": (ids > 4).astype(np.int64)}
    declined = assert_right_on_gpu(artifact, feeds, artifact.run(feeds), in_fp32)
    if source.stem == "encoder" and precision == "fp16":
        # The GPU looks nothing up in a table that is stored in fp16.
        off = artifact.made.contents["off_accelerator"]
        assert all("GATHER" in layer["ops"] for layer in off) and "GATHER" in declined
        return
    # The GPU has no local response norm.
    assert not declined or (source.match("caffe/classifier.*") and LRN in declined)


def test_the_runner_computes_in_half_precision_and_shows_inner_tensors(tmp_path):
    net = Net()
    inner = net.Tanh(net.input((2, 8)), outputs=["inner"])
    last = net.Mul(inner, 100.0)
    artifact = Artifact(net.save(tmp_path), "tflite")
    results = litert_gpu.run(artifact.path, net.feeds, [inner, last, "no such tensor"])
    assert set(results) == {inner, last}
    assert np.array_equal(results[inner], results[inner].astype(np.float16))
    assert_close(results[inner], np.tanh(net.feeds["x"]), 2e-3)
    assert_close(results[last], run_onnxruntime(tmp_path / "net.onnx", net.feeds)[last], 2e-3)


def test_the_runner_never_uses_the_cpu_alone(tmp_path):
    net = Net()
    y = net.Slice(net.input((8,)), [-1], [-99], [0], [-1])
    with pytest.raises(litert_gpu.NoOpOnGpuError, match="STRIDED_SLICE"):
        litert_gpu.run(Artifact(net.save(tmp_path), "tflite").path, net.feeds, [y])


def test_a_file_that_computes_shapes_runs_at_every_size(tmp_path):
    net = Net()
    x = net.input((1, 3, 8, 8), declared=(1, 3, "h", 8))
    net.Resize(net.conv(x, 3, 4, 3, 3), None, [1.0, 1, 2, 2], mode="linear")
    artifact = Artifact(path := net.save(tmp_path), "tflite", shapes={"x": (1, 3, (8, 12), 8)})
    for height in (8, 12, 9):
        feeds = {"x": net.noise(1, 3, height, 8)}
        assert_right_on_gpu(artifact, feeds, run_onnxruntime(path, feeds), in_fp32=False)


@pytest.mark.parametrize(
    ("raised", "said"),
    [
        ("Failed to lock custom tensor buffer.", "on an idle machine"),
        ("Device lost", "Device lost"),
    ],
)
def test_a_harmless_line_of_the_log_does_not_hide_the_cause(raised, said, tmp_path, monkeypatch):
    def fail(*_):
        os.write(2, b"ERROR: Following operations are not supported by GPU delegate:\n")
        raise RuntimeError(raised)

    net = Net()
    y = net.Relu(net.input((1, 4)))
    monkeypatch.setattr(litert_gpu, "_results", fail)
    with pytest.raises(litert_gpu.GpuError, match=said):
        litert_gpu.run(Artifact(net.save(tmp_path), "tflite").path, net.feeds, [y])


def test_the_runner_says_what_to_do_without_a_driver(tmp_path):
    net = Net()
    net.Relu(net.input((1, 4)), outputs=["y"])
    code = (
        "import sys, numpy, pathlib; from poolbuild.verify.runtimes.litert_gpu import run;"
        "run(pathlib.Path(sys.argv[1]), {'x': numpy.ones((1, 4))}, ['y'])"
    )
    command = [sys.executable, "-c", code, Artifact(net.save(tmp_path), "tflite").path]
    no_driver = os.environ | {"VK_ICD_FILENAMES": str(tmp_path / "none.json")}
    result = subprocess.run(command, env=no_driver, capture_output=True, text=True)
    assert "GpuError: LiteRT found no GPU: install a Vulkan driver" in result.stderr
