"""Calls in a row to a source that has states, which is fed its own outputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from poolbuild.compiler.samples.recording import zero_states
from poolbuild.errors import ModelError
from poolbuild.ir.program import State
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial import SourceRunner, Trial
from poolbuild.verify.inputs.work import work_of

_MOST_CALLS, _FEWEST_CALLS = 100, 8
# The work of all the calls together.
_AFFORDABLE = 1 << 30


def calls_in_a_row(
    source: SourceRunner, states: Sequence[State], inputs: Iterator[Feeds]
) -> list[Trial]:
    """The states start as zeros, whatever `inputs` hold for them."""
    first = next(inputs)
    _, graph = source.at({name: x.shape for name, x in first.items()})
    most = int(np.clip(_AFFORDABLE // max(work_of(graph), 1), _FEWEST_CALLS, _MOST_CALLS))
    carried = zero_states(graph, states)
    alike = (x for x in inputs if all(x[name].shape == y.shape for name, y in first.items()))
    calls: list[Trial] = []
    for feeds in itertools.islice(itertools.chain([first], alike), most):
        try:
            trial = source.trial(feeds | carried, "calls in a row")
        except ModelError:  # A state has become an index that is beyond its table.
            break
        carried = {taken: trial.expected[given] for taken, given in states}
        if not all(np.isfinite(x).all() for x in carried.values()):
            break
        calls.append(trial)
    return calls
