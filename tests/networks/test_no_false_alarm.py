"""The project's own models verify in every target and precision."""

from pathlib import Path

import pytest

from tests.conformance.refusals import pinned
from tests.support import op_catalogue
from tests.support.compiling import FLEXIBLE_TARGETS
from tests.support.model_cases import FOLDER, model_case
from tests.support.verdicts import EVERY_KIND, false_alarms

pytestmark = pytest.mark.sweep
MODELS = Path(__file__).parents[2] / "models"
EXAMPLES = sorted(p for p in MODELS.glob("*/*") if p.suffix in (".onnx", ".prototxt", ".json"))
# The documented reasons for which `mlmodel` and `circle` refuse these cases.
LACKED = {
    "loop-of-no-turns-guards-an-index": "a loop",
    "mask-to-given-size": "a size that depends on the data",
    "no-detections-multiplied": "a size that depends on the data",
    "no-detections-padded-with-minus-one": "a size that depends on the data",
    "running-mean-with-count": "beyond 16,777,216",
    "suppression": "a size that depends on the data",
    "top-k-filter": "top_k",
    "top-k-head": "top_k",
}
CONSTANT = "maximum-of-times-zero"


def refusing(name):
    return pinned().get(f"models/{name}", set())


CASES = [
    path.name
    for path in sorted(FOLDER.iterdir())
    if path.name != CONSTANT and "onnx" not in refusing(path.name)
]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples(path, tmp_path):
    assert false_alarms(path, tmp_path) == {}


@pytest.mark.parametrize("name", CASES)
def test_the_small_cases(name, tmp_path):
    case = model_case(name)
    alarms = false_alarms(
        case.path,
        tmp_path,
        may_refuse=not refusing(name).isdisjoint(FLEXIBLE_TARGETS),
        lacked=LACKED.get(name, "flexible"),
        shapes=case.shapes,
        sizes=case.sizes,
    )
    assert alarms == {}


def test_a_constant_output_is_inconclusive(tmp_path):
    alarms = false_alarms(model_case(CONSTANT).path, tmp_path).values()
    assert [x.detail.partition(":")[0] for x in alarms] == ["inconclusive"] * len(EVERY_KIND)


@pytest.mark.parametrize("name", op_catalogue.CATALOGUE)
def test_every_op(name, tmp_path):
    path, _ = op_catalogue.write(name, tmp_path)
    assert false_alarms(path, tmp_path, may_refuse=True) == {}
