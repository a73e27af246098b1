"""Whether an artifact stays with its source while it keeps its own states."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from poolbuild.ir.distance import Gap, is_same_shape
from poolbuild.ir.graph import Port
from poolbuild.ir.program import State
from poolbuild.ir.sizes import depends_on_data
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Verdict
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.inputs.work import matrix_products
from poolbuild.verify.judge.ration import PRODUCTS
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.rounding.source_levels import comparable
from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError, UnsuitedError


def over_many_calls(
    single: Verdict,
    subject: Subject,
    calls: Sequence[Trial],
    states: Sequence[State],
    *,
    is_slow: bool,
) -> Verdict:
    """`single` is the verdict on one call at a time, whose tolerance holds for these too."""
    if not single.passed or single.error is None or not calls:
        return single
    if is_slow:
        calls = calls[: max(PRODUCTS // max(matrix_products(calls[0].graph), 1), 2)]
    try:
        actual = [subject.next_call(x, states, is_first=x is calls[0]) for x in calls]
    except UnsuitedError:
        return single
    except RuntimeFailedError as failure:
        return single._replace(passed=False, detail=f"it didn't run calls in a row: {failure}")
    errors = {
        port.name: _errors(port, [each[port.name] for each in actual], calls)
        for port in calls[0].graph.outputs
    }
    name = max(errors, key=lambda output: errors[output].max())
    error = max(single.error, float(errors[name].max()))
    if errors[name].max() <= single.tolerance:
        detail = "; ".join(filter(None, [f"over {len(calls)} calls in a row", single.detail]))
        return single._replace(error=error, detail=detail)
    call = int((errors[name] > single.tolerance).argmax()) + 1
    detail = (
        f"one call is right, but {name!r} differs from call {call} in a row on: "
        "raise the precision, or the tolerance if this is close enough"
    )
    return single._replace(
        passed=False, error=error if math.isfinite(error) else None, detail=detail
    )


def _errors(port: Port, actual: Sequence[Array], calls: Sequence[Trial]) -> Array:
    """For each call. Floats go by the output's largest value in any, and integers add up."""
    largest, scale, so_far = np.zeros(len(calls)), 0.0, 0.0
    for at, (value, call) in enumerate(zip(actual, calls, strict=True)):
        pair = comparable(value, port.node), comparable(call.expected[port.name], port.node)
        if not is_same_shape(*pair):
            # Rounding can change how many things are found, and single calls have judged that.
            largest[at] = 0 if depends_on_data(port.node.shape) else math.inf
        elif (gap := Gap(*pair)).is_float:
            largest[at], scale = gap.largest, max(scale, gap.peak)
        else:
            so_far += gap.largest
            largest[at], scale = so_far, scale + gap.size
    return largest / (scale or 1)
