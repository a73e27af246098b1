"""Doing a reshape on a tensor whose axes are stored in another order."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.ir.axes import Permutation, channels_last_order
from poolbuild.ir.sizes import Shape, count, largest, smallest


class Regrouping(NamedTuple):
    """The input transposed by `before` reshapes to the result transposed by `after`."""

    before: Permutation
    after: Permutation


def regrouping(old: Shape, new: Shape, places: Permutation) -> Regrouping | None:
    """For an input whose axis i is stored at `places[i]`.

    None if the reshape merges axes that others lie between, as flattening an NHWC image's
    channels and rows does. Axes that are neighbours in the wrong order, as in a channel shuffle,
    take a transpose among themselves and leave the rest of the layout alone.
    """
    runs = None if 0 in old else _groups(old, new)
    if runs is None:
        return None
    stored = sorted((axis for axis, size in enumerate(old) if size != 1), key=places.__getitem__)
    groups = sorted(runs, key=lambda group: stored.index(group[0][0]))
    before = [axis for axes, _ in groups for axis in axes]
    start = 0
    for axes, _ in groups:
        if sorted(stored[start : start + len(axes)]) != axes:
            return None
        start += len(axes)
    after = [axis for _, axes in groups for axis in axes]
    return Regrouping(_with_unit_axes(before, old), _with_unit_axes(after, new))


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of old axes and of new ones that hold the same elements.

    None if those runs change with a flexible size.
    """
    olds, news = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    groups = []
    while olds and news:
        left, right = [olds.pop(0)], [news.pop(0)]
        while (excess := count(old[a] for a in left) - count(new[a] for a in right)) != 0:
            run, rest = (right, news) if smallest(excess) >= 0 else (left, olds)
            if not rest or smallest(excess) < 0 < largest(excess):
                return None
            run.append(rest.pop(0))
        groups.append((left, right))
    return None if olds or news else groups


def _with_unit_axes(order: list[int], shape: Shape) -> Permutation:
    """They could go anywhere. Channels-last is tried first, as most tensors will want it."""
    last = channels_last_order(len(shape))
    if order != sorted(order) and order == [axis for axis in last if shape[axis] != 1]:
        return last
    for axis, size in enumerate(shape):
        if size == 1:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)
