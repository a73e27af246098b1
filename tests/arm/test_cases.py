"""The conformance cases and random graphs on ARM, with each runtime's default options."""

import pytest

from tests.arm.back_ends import ARM_BACK_ENDS
from tests.conformance.cases import CASES, SERIES, series
from tests.conformance.edge_graphs import EdgeGraph
from tests.conformance.judging import Trial, outcome_of
from tests.conformance.refusals import pinned
from tests.support.onnx_nets import run_onnxruntime

pytestmark = [pytest.mark.arm, pytest.mark.parametrize("back_end", ["tflite-arm", "mnn-arm"])]


def expect_a_wrong_log(request, back_end):
    if back_end == "tflite-arm":
        reason = "without AVX-512, XNNPACK's LOG makes a number of NaN and of inf"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


def surprise(name, write, back_end, folder):
    """A back end refuses what its target does."""
    back_end = ARM_BACK_ENDS[back_end]
    outcome = outcome_of(write(folder), back_end, folder)
    is_new = name.startswith("official/") and name not in pinned()
    if not is_new and bool(outcome.refused) != (back_end.target in pinned().get(name, ())):
        return outcome.wrong or outcome.refused or "it is no longer refused"
    return outcome.wrong


@pytest.mark.parametrize("name", CASES)
def test_case(name, back_end, tmp_path, request):
    if name == "edges/functions_at_extremes":
        expect_a_wrong_log(request, back_end)
    assert surprise(name, CASES[name], back_end, tmp_path) == ""


@pytest.mark.parametrize("name", SERIES)
def test_series(name, back_end, tmp_path):
    found = {case: surprise(case, x, back_end, tmp_path) for case, x in series(name).items()}
    assert {case: text for case, text in found.items() if text} == {}


def test_random_graphs(back_end, tmp_path, request):
    expect_a_wrong_log(request, back_end)
    found = {}
    for seed in range(700):
        graph = EdgeGraph(seed)
        path, feeds = graph.net.save(tmp_path, *graph.outputs), graph.net.feeds
        trial = Trial(path, [(feeds, run_onnxruntime(path, feeds))], scale=graph.scale)
        found[seed] = outcome_of(trial, ARM_BACK_ENDS[back_end], tmp_path)
    assert {seed: x.wrong for seed, x in found.items() if x.wrong} == {}
    assert sum(bool(x.refused) for x in found.values()) < 0.05 * len(found)
