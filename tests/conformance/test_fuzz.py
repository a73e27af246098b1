"""A few of the graphs that `make fuzz` runs by the thousand."""

import pytest

from tests.conformance.fuzz import outcomes


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_at_the_edges_are_right_or_refused(first):
    found = {seed: outcomes(seed) for seed in range(first, first + 50)}
    pairs = [((seed, name), x) for seed, each in found.items() for name, x in each.items()]
    assert {where: x.wrong for where, x in pairs if x.wrong} == {}
    assert not any(x.refused for (_, name), x in pairs if name in ("reference", "onnx", "tflite"))
