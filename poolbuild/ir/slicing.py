"""Slices written with a start and an end that may be negative or out of range."""

from __future__ import annotations

from poolbuild.ir.sizes import Size, is_positive, maximum, minimum


def clamped_span(size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size]:
    """The first index and the number of elements, by the rules of ONNX's Slice."""
    start, end = (at + size * is_positive(-at) for at in (start, end))
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, end = minimum(maximum(start, 0), high), minimum(maximum(end, low), high)
    return start, maximum(-((start - end) // step), 0)
