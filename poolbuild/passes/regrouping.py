"""Doing a reshape on a tensor whose axes are stored in another order."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.ir.sizes import Shape, count, fixed, is_flexible

Order = tuple[int, ...]


class Regrouping(NamedTuple):
    """The input transposed by `before` reshapes to the result transposed by `after`."""

    before: Order
    after: Order


def regrouping(old: Shape, new: Shape, places: Order) -> Regrouping | None:
    """For an input whose axis i is stored at `places[i]`.

    None if the reshape merges axes that others lie between, as flattening an NHWC image's
    channels and rows does. Axes that are neighbours in the wrong order, as in a channel shuffle,
    take a transpose among themselves and leave the rest of the layout alone.
    """
    if is_flexible(old + new) or 0 in old:
        return None
    stored = sorted((axis for axis, size in enumerate(old) if size != 1), key=places.__getitem__)
    groups = sorted(_groups(old, new), key=lambda group: stored.index(group[0][0]))
    before = [axis for axes, _ in groups for axis in axes]
    start = 0
    for axes, _ in groups:
        if sorted(stored[start : start + len(axes)]) != axes:
            return None
        start += len(axes)
    after = [axis for _, axes in groups for axis in axes]
    return Regrouping(_with_unit_axes(before, old), _with_unit_axes(after, new))


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old axes and of new ones that hold the same elements."""
    olds, news = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    groups = []
    while olds:
        left, right = [olds.pop(0)], [news.pop(0)]
        while excess := fixed(count(old[a] for a in left) - count(new[a] for a in right)):
            run, rest = (right, news) if excess > 0 else (left, olds)
            run.append(rest.pop(0))
        groups.append((left, right))
    return groups


def _with_unit_axes(order: list[int], shape: Shape) -> Order:
    """They could go anywhere. Channels-last is tried first, as most tensors will want it."""
    last = (0, *range(2, len(shape)), 1)
    if order != sorted(order) and order == [axis for axis in last if shape[axis] != 1]:
        return last
    for axis, size in enumerate(shape):
        if size == 1:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)
