"""A text recogniser and a detector as PyTorch exports them: `make test-zoo`."""

import numpy as np
import onnx
import pytest

from tests.networks.test_transformers import FOLDER, every_target, recorded_inputs
from tests.support.matching import assert_matches
from tests.support.onnx_nets import Net, run_onnxruntime

pytestmark = pytest.mark.zoo


@every_target
def test_crnn_at_any_width(target, tmp_path):
    lines = ({"image": Net().noise(1, 1, 32, width)} for width in (128, 16, 333))
    path = FOLDER / "legacy/crnn.onnx"
    artifact = assert_matches(path, target, *lines, folder=tmp_path, sizes={"width": "16..512"})
    assert artifact.verdict().passed


@every_target
def test_ssdlite_with_its_post_processing(target, tmp_path):
    path = FOLDER / "legacy/ssdlite.onnx"
    artifact = assert_matches(path, target, recorded_inputs(path), tolerance=1e-3, folder=tmp_path)
    assert artifact.verdict().passed


@every_target
def test_ssdlite_on_a_picture_where_it_finds_nothing(target, tmp_path):
    """Its weights are seeded, so something always passes its own threshold of 0.001."""
    source, path = FOLDER / "legacy/ssdlite.onnx", tmp_path / "stricter.onnx"
    model = onnx.load(source)
    for node in (node for node in model.graph.node if node.op_type == "Constant"):
        if node.attribute[0].t.raw_data == np.float32(0.001).tobytes():
            node.attribute[0].t.raw_data = np.float32(0.6).tobytes()
    onnx.save(model, path)
    grey = {"image": np.full((1, 3, 320, 320), 0.5, "f")}
    assert run_onnxruntime(path, grey)["boxes"].shape == (0, 4)
    assert_matches(path, target, grey, recorded_inputs(source), tolerance=1e-3)
