"""A Slice as the begin, end and step that formats ask for."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.graph import Node
from poolbuild.ir.sizes import Size, Varying, cases, is_flexible, largest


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
    if isinstance(start, int) and isinstance(length, int) and step > 0 and is_flexible([size]):
        return Bounds(start, start + (length - 1) * step + 1, step)
    begin = start - size if isinstance(start, Varying) else start
    if isinstance(begin, Varying):
        return None
    stop = start + (length - 1) * step + (1 if step > 0 else -1)
    every = list(cases(size, start, length))
    for end in (None, largest(stop), largest(stop - size)):
        if all(range(n)[begin:end:step] == range(s, s + k * step, step) for n, s, k in every):
            return Bounds(begin, end, step)
    return None
