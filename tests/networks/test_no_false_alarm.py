"""The project's own models verify in every target and precision."""

from pathlib import Path

import pytest

from tests.support import op_catalogue
from tests.support.model_cases import FOLDER, model_case
from tests.support.verdicts import false_alarms

pytestmark = pytest.mark.whole_corpus
MODELS = Path(__file__).parents[2] / "models"
EXAMPLES = sorted(p for p in MODELS.glob("*/*") if p.suffix in (".onnx", ".prototxt", ".json"))
# The documented reasons for which `mlmodel` and `circle` refuse these cases.
LACKED = {"suppression": "a size that depends on the data", "top-k-head": "top_k"}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples(path, tmp_path):
    assert false_alarms(path, tmp_path) == {}


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.iterdir()))
def test_the_small_cases(name, tmp_path):
    case = model_case(name)
    lacked = LACKED.get(name, "flexible")
    assert false_alarms(case.path, tmp_path, lacked=lacked, shapes=case.shapes) == {}


@pytest.mark.parametrize("name", op_catalogue.CATALOGUE)
def test_every_op(name, tmp_path):
    path, _ = op_catalogue.write(name, tmp_path)
    assert false_alarms(path, tmp_path, may_refuse=True) == {}
