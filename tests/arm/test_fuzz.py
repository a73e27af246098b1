"""Random graphs on ARM, with each runtime's default options."""

import pytest

from tests.conformance.back_ends import ON_DEVICES
from tests.conformance.fuzz import trial_of
from tests.conformance.judging import outcome_of

pytestmark = pytest.mark.arm


@pytest.mark.parametrize("back_end", ["tflite-arm", "mnn-arm"])
def test_random_graphs(back_end, tmp_path):
    found = {
        x: outcome_of(trial_of(x, tmp_path), ON_DEVICES[back_end], tmp_path) for x in range(700)
    }
    assert {seed: x.wrong for seed, x in found.items() if x.wrong} == {}
    assert sum(bool(x.refused) for x in found.values()) < 0.05 * len(found)
