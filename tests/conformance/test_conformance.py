"""Every case on every back end: right, or refused as `refusals.txt` says."""

import pytest

from tests.conformance.back_ends import BACK_ENDS, ON_DEVICES, as_parameters
from tests.conformance.cases import CASES, SERIES, series
from tests.conformance.half_limits import BEYOND
from tests.conformance.judging import outcome_of
from tests.conformance.refusals import pinned

EVERY = BACK_ENDS | ON_DEVICES
pytestmark = pytest.mark.parametrize("back_end", as_parameters(EVERY))


def surprise(name, write, back_end, folder):
    outcome = outcome_of(write(folder), EVERY[back_end], folder)
    if name in BEYOND.get(back_end, ()):
        return "" if outcome.wrong else "it is no longer beyond this back end"
    is_new = name.startswith("official/") and name not in pinned()
    is_pinned = (EVERY[back_end].target or back_end) in pinned().get(name, ())
    if not is_new and bool(outcome.refused) != is_pinned:
        return outcome.wrong or outcome.refused or "it is no longer refused"
    return outcome.wrong


@pytest.mark.parametrize("name", CASES)
def test_case(name, back_end, tmp_path):
    assert surprise(name, CASES[name], back_end, tmp_path) == ""


@pytest.mark.sweep
@pytest.mark.parametrize("name", SERIES)
def test_series(name, back_end, tmp_path):
    cases = series(name)
    found = {case: surprise(case, write, back_end, tmp_path) for case, write in cases.items()}
    assert {case: text for case, text in found.items() if text} == {}
    if name == "official":
        assert len(cases.keys() & pinned().keys()) > 0.95 * len(cases)
