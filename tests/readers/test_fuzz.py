"""A short, seeded run of tests/readers/fuzz.py."""

from collections import Counter
from itertools import islice

import pytest

from tests.readers.fuzz import PARSERS, mutants, outcome


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.sweep
def test_mutants_are_read_or_clearly_refused(parser, tmp_path):
    outcomes = Counter(map(outcome, islice(mutants(PARSERS[parser], tmp_path, seed=0), 300)))
    assert set(outcomes) == {"read", "refused"}
