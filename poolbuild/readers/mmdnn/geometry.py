"""Windows, from pads that can't be taken at their word.

MMdnn labels TensorFlow's SAME as SAME_LOWER, computes its pads without the dilation, and gives
layers from Caffe end pads that are too large or too small. The begin pads and the recorded shapes
are sound. They single out the source's rule, which then holds at any input size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from poolbuild.errors import ModelError
from poolbuild.ir.sizes import Size, mismatch, smallest
from poolbuild.ir.windows import Rounding, Window, same_pads, slide, with_output


class Axis(NamedTuple):
    """What a node says about one spatial axis."""

    kernel: int
    stride: int
    dilation: int
    pads: tuple[int, int] | None
    is_same: bool
    # In the source framework, where MMdnn recorded them.
    size: int | None
    output: int | None

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def _explicit(axis: Axis, pads: tuple[Size, Size], rounding: Rounding, size: Size) -> Window:
    return slide(size, axis.kernel, axis.stride, axis.dilation, pads, rounding)


def _same(axis: Axis, size: Size) -> Window:
    return _explicit(axis, same_pads(size, axis.span, axis.stride, extra_at_end=True), "down", size)


def _is_tensorflow_same(axis: Axis) -> bool:
    if not axis.is_same or axis.pads is None or axis.size is None:
        return axis.is_same
    return any(
        axis.pads[0] == same_pads(axis.size, span, axis.stride, extra_at_end=True)[0]
        for span in (axis.span, axis.kernel)
    )


def _rules(axis: Axis, roundings_up: list[Rounding]) -> Iterator[Callable[[Size], Window]]:
    """The rules that the source may have had, the likeliest first."""
    if _is_tensorflow_same(axis):
        yield partial(_same, axis)
        return
    begin, end = axis.pads or (0, 0)
    as_written = partial(_explicit, axis, (begin, max(end, 0)), "down")
    # An end pad that differs is how MMdnn spells rounding up.
    if begin == end or axis.output is None or axis.is_same:
        yield as_written
    for rounding in [*roundings_up, "down"]:
        yield partial(_explicit, axis, (begin, begin), rounding)
    yield as_written


def resolve(axis: Axis, size: Size, roundings_up: list[Rounding]) -> Window:
    """The window at this size, by the first rule that gives the recorded output."""
    likeliest = next(_rules(axis._replace(output=None), roundings_up))
    if axis.size is None or axis.output is None:
        return likeliest(size)
    for rule in _rules(axis, roundings_up):
        window = None
        with suppress(ModelError):
            window = rule(axis.size)
        if window and window.output == axis.output:
            return rule(size)
    # With no rule, only the recorded size can be built, with whatever end pad gives its output.
    window = likeliest(size)
    if size == axis.size:
        window = with_output(window._replace(output=axis.output))
        if smallest(window.pad_end) >= 0 and not window.has_empty_windows:
            return window
    raise mismatch(
        f"a window of {axis.span} with stride {axis.stride} and pads {list(axis.pads or ())} "
        f"can't make the recorded {axis.output} cells from {axis.size}"
    )


def transposed_pads(axis: Axis) -> tuple[int, int]:
    """How much a transposed convolution crops from each end of its full result."""
    if axis.size is not None and axis.output is not None:
        total = (axis.size - 1) * axis.stride + axis.span - axis.output
    elif axis.is_same:
        total = axis.span - axis.stride
    else:
        total = sum(axis.pads or ())
    begin = max(total, 0) // 2 if axis.is_same else (axis.pads or (0, 0))[0]
    return begin, total - begin
