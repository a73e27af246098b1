"""Other ways to write ops that would otherwise have to stay in single precision.

The Neural Engine runs no fp32, so a model is cut in two at each such step.

Before: y = mean(x) over 56 by 56 cells    After: y = mean(mean(x, columns), rows)
Before: y = rms_norm(x)                    After: y = first half of layer_norm(concat(x, -x))
"""

from __future__ import annotations

import math

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Size, count, largest, replaced, smallest
from poolbuild.ir.windows import unit
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision.half import LARGE_SUM, cells_reduced

# With a smaller epsilon, the model may mean to normalise values that half precision would flush.
_SMALLEST_EPSILON = 1e-7


def with_half_precision_forms(graph: Graph, target: Capabilities) -> Graph:
    if any(map(_may_be_masked, graph.nodes)):
        from poolbuild.passes.precision.masks import with_safe_masks

        graph = with_safe_masks(graph, serves_fp32=target.is_halved_by_apps)
    if not target.computes_in_half:
        return graph
    is_native = target.has_half_rms_norm
    steps = (x for x in graph.nodes if not (is_native and isinstance(x.op, ops.RmsNorm)))
    if changed := set(filter(_has_other_form, steps)):
        return graph.rewritten(
            lambda node, original: _other_form(node) if original in changed else None
        )
    return graph


def _may_be_masked(node: Node) -> bool:
    if not isinstance(node.op, ops.Softmax):
        return isinstance(node.op, ops.Attention) and len(node.inputs) > 3
    (x,) = node.inputs
    while isinstance(x.op, ops.Reshape | ops.Transpose):
        (x,) = x.inputs
    return isinstance(x.op, ops.Elementwise) or x.op.moves_data


def _has_other_form(node: Node) -> bool:
    op = node.op
    if node.origin.precise:
        return False
    if isinstance(op, ops.RmsNorm):
        return op.epsilon >= _SMALLEST_EPSILON
    if isinstance(op, ops.Reduce):
        return op.function == "mean" and cells_reduced(node.inputs[0], op.axes) >= LARGE_SUM
    return isinstance(op, ops.Pool) and op.kind == "average" and op.cells >= LARGE_SUM


def _other_form(node: Node) -> Node:
    op, (x,) = node.op, node.inputs
    if isinstance(op, ops.RmsNorm):
        # x and -x together have a mean of 0, so their variance is the mean square of x.
        axis = op.axes[-1]
        both = apply(ops.Standardize(op.axes, op.epsilon), compose.concat([x, x * -1], axis))
        return compose.narrow(both, axis, 0, x.shape[axis])
    if isinstance(op, ops.Reduce):
        return _mean_in_steps(x, op.axes)
    assert isinstance(op, ops.Pool)
    for axis, window in enumerate(op.windows):
        windows = (window if a == axis else unit(size) for a, size in enumerate(x.shape[2:]))
        x = apply(replace(op, windows=tuple(windows)), x)
    return x


def _mean_in_steps(x: Node, axes: tuple[int, ...]) -> Node:
    for axis in reversed(axes):
        shape = x.shape
        while factor := _factor_of(x.shape[axis]):
            parts = (count(shape[:axis]), x.shape[axis] // factor, factor, count(shape[axis + 1 :]))
            means = compose.reduce("mean", compose.reshape(x, parts), [2])
            x = compose.reshape(means, replaced(shape, axis, parts[1]))
        x = compose.reduce("mean", x, [axis] if x.shape[axis] != 1 else [])
    return x


def _factor_of(size: Size) -> int | None:
    """For an axis that is too long for one mean, the longest parts that it can be cut into."""
    if largest(size) < LARGE_SUM:
        return None
    # A flexible size has a factor only if it is a multiple of it throughout.
    common = math.gcd(smallest(size), largest(size))
    factors = (n for n in range(LARGE_SUM - 1, 1, -1) if common % n == 0 and size % n == 0)
    return next(factors, None)
