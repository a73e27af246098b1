"""Orders of axes, as a transpose takes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

Item = TypeVar("Item")
Permutation: TypeAlias = tuple[int, ...]

TO_NHWC: Permutation = (0, 2, 3, 1)
TO_NCHW: Permutation = (0, 3, 1, 2)


def channels_last_order(rank: int) -> Permutation:
    return (0, *range(2, rank), 1)


def inverse(order: Permutation) -> Permutation:
    return tuple(map(order.index, range(len(order))))


def permuted(items: Sequence[Item], order: Permutation) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in order)
