"""Keeping apart the pairs of ops that LiteRT's GPU back ends merge into something else.

Adding zero between the two is enough, and the GPU does it within the first op's own kernel.

Before: y = average_pool(pad(x))
After:  y = average_pool(pad(x) + 0)
"""

from __future__ import annotations

from poolbuild.ir import causes, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, Origin
from poolbuild.passes.lower.rewrites.pooling import is_never_negative
from poolbuild.passes.quantize.roles import grid_of


def add_merge_barriers(graph: Graph) -> Graph:
    def guarded(original: Node, inputs: tuple[Node, ...]) -> Node:
        barriers = (
            claimed(x + 0, Origin(original.layer)) if _merges_wrongly(x, original) else x
            for x in inputs
        )
        return original.with_inputs(tuple(barriers))

    return graph.rebuilt(guarded)


def _merges_wrongly(x: Node, reader: Node) -> bool:
    op, before = reader.op.core, _real_step(x)
    if causes.keeps_from_gpus(reader.origin.precise):
        return False
    if isinstance(op, ops.Reduce):
        # Merged with the sum of two tensors, only a sum or a mean comes out right.
        is_sum = before.op.name == "add" and not any(term.is_constant for term in before.inputs)
        return is_sum and op.function not in ("sum", "mean")
    if isinstance(op, ops.Conv) and before.op.name == "mul":
        # The factors go into the kernel as if it had one group.
        is_grouped = op.groups > 1 and reader.inputs[1].shape[1] != 1
        return is_grouped and any(factor.is_constant for factor in before.inputs)
    value = _pad_value(before)
    # The GPU rounds a quantised pad's result, which is a barrier already.
    if value is None or (isinstance(before.op, ops.Pad) and grid_of(before.inputs[0])):
        return False
    # The pad becomes the op's own. A pool leaves that out of its divisor and its maximum.
    if isinstance(op, ops.Pool):
        return not (before is x and _cannot_win(x, op))
    # A convolution reads it as zeros, and so does an addition, which then can't broadcast.
    if op.name == "add":
        is_merged = not any(term.is_constant for term in reader.inputs)
        return is_merged and (value != 0 or reader.inputs[0].shape != reader.inputs[1].shape)
    return isinstance(op, ops.Conv) and value != 0


def _real_step(x: Node) -> Node:
    """The GPU first drops the steps that change nothing."""
    while isinstance(x.op, ops.Reshape | ops.DynamicReshape) or _resizes_nothing(x):
        x = x.inputs[0]
    return x


def _pad_value(x: Node) -> float | None:
    """None if `x` is no pad. To the GPU, joining zeros on is one too."""
    if isinstance(x.op, ops.Concat) and len(x.inputs) == 2:
        return 0 if any(part.is_constant and not part.value.any() for part in x.inputs) else None
    return x.op.value if isinstance(x.op, ops.Pad) and x.op.mode == "constant" else None


def _resizes_nothing(x: Node) -> bool:
    op = x.op.core
    return isinstance(op, ops.Resize | ops.DynamicResize) and x.shape == x.inputs[0].shape


def _cannot_win(pad: Node, pool: ops.Pool) -> bool:
    """Whether every window holds a real cell that is at least as large as the pad's zeros."""
    if pool.kind != "max" or not isinstance(pad.op, ops.Pad) or pad.op.value != 0:
        return False
    (x,) = pad.inputs
    windows = (w.taking_in(*pair) for w, pair in zip(pool.windows, pad.op.pairs[1:3], strict=True))
    is_only_pad = _pad_value(_real_step(x)) is None
    return is_only_pad and is_never_negative(x) and not any(w.has_empty_windows for w in windows)
