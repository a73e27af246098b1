"""Deciding which layers to judge in a trial. The outputs are compared first, and are cheap."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.ir.nodes import Node
from poolbuild.verify.inputs.evidence import Clarity, clarity
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.inputs.work import work_of
from poolbuild.verify.rounding.tolerances import Tolerances

# All layers are judged, whatever the outputs show, while their work adds up to no more than this.
_WORK_FOR_LAYERS = 1 << 24
# After that, the pools still are, in each trial whose own work is within this.
_WORK_FOR_POOLS = 1 << 25
# In fp32, outputs that are this close leave no room for a layer that is wrong and matters.
_TELLS_ALL = 1e-5
# An error is suspect if it is this many times one behind which every layer was right.
_SUSPECT = 4


class Scope(NamedTuple):
    """The layers to judge: all of them, or those that hold one of the nodes `among`."""

    among: tuple[Node, ...] | None


ALL, NONE = Scope(None), Scope(())


class Effort:
    """What has been spent on one artifact's layers, and what that showed."""

    def __init__(self, limits: Tolerances) -> None:
        self._is_single, self._tolerance = limits.precision == "fp32", limits.outputs
        self._usual_error = _TELLS_ALL if self._is_single else limits.layer
        self._spent = 0

    def scope(self, trial: Trial, error: float, *, has_choices: bool) -> Scope:
        """`error` is that of the trial's outputs."""
        work = work_of(trial.graph)
        if error > self._usual_error or self._spent + work <= _WORK_FOR_LAYERS:
            return ALL
        could_hide = not self._is_single or has_choices or not _has_clear_floats(trial)
        if could_hide and not self._spent:
            return ALL
        # A global average further on can hide a pool that is wrong at one size.
        return Scope(trial.pools) if work <= _WORK_FOR_POOLS else NONE

    def note_all_right(self, trial: Trial, error: float) -> None:
        self._spent += work_of(trial.graph)
        self._usual_error = max(self._usual_error, min(_SUSPECT * error, self._tolerance))


def _has_clear_floats(trial: Trial) -> bool:
    return all(
        node.kind == "float" and clarity(trial.expected[name], node) == Clarity.CLEAR
        for name, node, *_ in trial.graph.outputs
    )
