"""A Slice as the begin, end and step that formats ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, Symbolic, largest
from poolbuild.ir.slicing import clamped_span


class Bounds(NamedTuple):
    """As in Python: a negative index counts from the end, and an end of None runs to the edge."""

    begin: int
    end: int | None
    step: int


def slice_bounds(node: Node, op: ops.Slice) -> list[Bounds] | None:
    """None if no constant bounds are right at every size of a flexible input."""
    axes = zip(node.inputs[0].shape, op.starts, op.sizes, op.steps, strict=True)
    found = [_bounds(*axis) for axis in axes]
    return None if None in found else list(filter(None, found))


def _bounds(size: Size, start: Size, length: Size, step: int) -> Bounds | None:
    if (start, length, step) == (0, size, 1):
        return Bounds(0, None, 1)
    stop = start + (length - 1) * step + (1 if step > 0 else -1)
    if isinstance(start, int) and isinstance(stop, int) and step > 0:
        return Bounds(start, None if stop == size else stop, step)
    begin = start - size if isinstance(start, Symbolic) else start
    if isinstance(begin, Symbolic):
        return None
    edge = size if step > 0 else -size - 1
    for end in (None, largest(stop), largest(stop - size)):
        if clamped_span(size, begin, edge if end is None else end, step) == (start, length):
            return Bounds(begin, end, step)
    return None


def as_vectors(bounds: Sequence[Bounds]) -> list[tuple[int, ...]]:
    """The begins, the ends and the steps. An end is 0 where a mask must say "to the edge"."""
    return list(zip(*((begin, end or 0, step) for begin, end, step in bounds), strict=True))


def end_mask(bounds: Sequence[Bounds]) -> int:
    """A bit for each axis that runs to the edge, as TensorFlow's strided slice takes them."""
    return sum(1 << axis for axis, bound in enumerate(bounds) if bound.end is None)
