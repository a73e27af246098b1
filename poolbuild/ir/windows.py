"""Sliding-window geometry. Every source's padding and rounding rule resolves here, once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.errors import ModelError
from poolbuild.ir.sizes import (
    Size,
    Symbolic,
    fixed,
    fixed_shape,
    is_positive,
    largest,
    maximum,
    minimum,
    require_positive,
    smallest,
)
from poolbuild.ir.tensors import Array, check_size

# "up" drops a last window that starts past the input; "up-keep" is unpadded Caffe, which doesn't.
Rounding: TypeAlias = Literal["down", "up", "up-keep"]
Divisor: TypeAlias = Literal["input", "padded"]


class Window(NamedTuple):
    """One axis of a pool or a convolution.

    Rounding down over `pad_begin + size + pad_end + overhang` gives `output`, always.
    """

    size: Size
    kernel: int
    stride: int
    dilation: int
    pad_begin: Size
    pad_end: Size
    overhang: Size
    output: Size

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def pad_after(self) -> Size:
        """The end pad to write for a target that rounds down."""
        return self.pad_end + self.overhang

    @property
    def reach(self) -> Size:
        """How far the last window really goes past the input."""
        end = (self.output - 1) * self.stride + self.span - self.pad_begin - self.size
        return maximum(end, 0)

    @property
    def is_padded(self) -> bool:
        return self.pad_begin != 0 or self.reach != 0

    @property
    def is_dilated(self) -> bool:
        return self.span > self.kernel

    @property
    def is_trivial(self) -> bool:
        return self.kernel == 1 and self.stride == 1 and not self.is_padded

    @property
    def is_same_upper(self) -> bool:
        """Whether TensorFlow's SAME places the windows exactly here."""
        begin, _ = same_pads(self.size, self.span, self.stride, extra_at_end=True)
        return begin == self.pad_begin and self.output == -(-self.size // self.stride)

    @property
    def has_empty_windows(self) -> bool:
        """Whether some window holds no input cell, at some size."""
        last_start = (self.output - 1) * self.stride - self.pad_begin
        if largest(self.pad_begin) >= self.span or largest(last_start - self.size) >= 0:
            return True
        # A dilated window can also step right over an input that is shorter than its dilation.
        size, most_before = smallest(self.size), largest(self.pad_begin)
        if size >= self.dilation:
            return False
        if isinstance(self.size, int):
            return not self.counts("input").all()
        if isinstance(self.pad_begin, Symbolic) or most_before > limits.UNROLLED_STEPS:
            return True
        # Only a window that starts in the pad can, and the shortest input is the easiest to miss.
        # A window exists only once the input is long enough for it to fit.
        after = largest(self.pad_after)
        return any(
            start % self.dilation >= max(size, start + self.span - after)
            for start in range(-most_before, 0, self.stride)
        )

    def positions(self) -> Array:
        """The input index under each kernel cell, as [output, kernel]. Padding is out of range."""
        check_size((self.output, self.kernel), limits.COMPUTED_ELEMENTS)
        starts = np.arange(fixed(self.output)) * self.stride - fixed(self.pad_begin)
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def counts(self, divisor: Divisor) -> Array:
        """What an average divides by, for each output. Overhang is never counted."""
        positions, size = self.positions(), fixed(self.size)
        if divisor == "padded":
            return np.asarray((positions < size + fixed(self.pad_end)).sum(axis=1))
        return np.asarray(((positions >= 0) & (positions < size)).sum(axis=1))

    def taking_in(self, before: Size, after: Size) -> Window:
        """The same windows, with that much of their input counted as padding instead."""
        return self._replace(
            size=self.size - before - after,
            pad_begin=self.pad_begin + before,
            pad_end=self.pad_end + after,
        )

    def over(self, before: Size, after: Size) -> Window:
        """The same windows over an input that already holds that much of their padding."""
        absorbed = minimum(after, self.pad_end)
        return self._replace(
            size=self.size + before + after,
            pad_begin=self.pad_begin - before,
            pad_end=self.pad_end - absorbed,
            overhang=self.overhang - (after - absorbed),
        )


def slide(
    size: Size,
    kernel: int,
    stride: int = 1,
    dilation: int = 1,
    pads: tuple[Size, Size] = (0, 0),
    rounding: Rounding = "down",
) -> Window:
    for name, value in (("kernel", kernel), ("stride", stride), ("dilation", dilation)):
        if not 1 <= value <= limits.TENSOR_ELEMENTS:
            raise ModelError(f"the {name} is {value}", f"give a {name} of 1 or more")
    begin, end = pads
    if smallest(begin) < 0 or smallest(end) < 0:
        raise ModelError(f"the pads {list(pads)} are negative", "give pads of 0 or more")
    if (kernel, stride, dilation, begin, end) == (1, 1, 1, 0, 0) and smallest(size) >= 1:
        return unit(size)
    span = (kernel - 1) * dilation + 1
    room = size + begin + end - span
    output = (room if rounding == "down" else room + stride - 1) // stride + 1
    if rounding == "up":
        starting_in_time = (size + begin + stride - 1) // stride
        output = maximum(output - 1, minimum(output, starting_in_time))
    for need in (output, size):
        require_positive(
            need,
            lambda: f"a window of {span} doesn't fit an input of {size} with pads {[begin, end]}",
        )
    return with_output(Window(size, kernel, stride, dilation, begin, end, 0, output))


def with_output(window: Window) -> Window:
    """Set the overhang that makes rounding down give the window's output size."""
    needed = (window.output - 1) * window.stride + window.span - window.size - window.pad_begin
    needed = needed - window.pad_end
    if smallest(needed) + window.stride <= 0:
        # A window that starts in the end pad was dropped, so that much of the pad is never read.
        unread = -needed * is_positive(1 - window.stride - needed)
        return with_output(window._replace(pad_end=window.pad_end - unread))
    overhang = maximum(needed, 0)
    # One overhang serves every size of a flexible axis unless it would add a window somewhere.
    if isinstance(overhang, Symbolic) and largest(overhang) < smallest(needed) + window.stride:
        overhang = largest(overhang)
    return window._replace(overhang=overhang)


def same_pads(size: Size, span: int, stride: int, *, extra_at_end: bool) -> tuple[Size, Size]:
    if stride < 1:
        raise ModelError(f"the stride is {stride}", "give a stride of 1 or more")
    total = maximum((size - 1) // stride * stride + span - size, 0)
    half = total // 2
    return (half, total - half) if extra_at_end else (total - half, half)


def unit(size: Size) -> Window:
    """The window that leaves an axis as it is."""
    return Window(size, 1, 1, 1, 0, 0, 0, size)


def kernel_cells(
    x: Array, windows: Sequence[Window], fill: float
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each kernel cell in row-major order, the input under it in every window."""
    pads = [fixed_shape((window.pad_begin, window.reach)) for window in windows]
    if any(map(any, pads)):
        x = np.pad(x, [(0, 0)] * (x.ndim - len(windows)) + pads, constant_values=fill)
    for cell in np.ndindex(*(window.kernel for window in windows)):
        picks = (
            slice(at * w.dilation, at * w.dilation + (fixed(w.output) - 1) * w.stride + 1, w.stride)
            for at, w in zip(cell, windows, strict=True)
        )
        yield cell, x[(slice(None),) * (x.ndim - len(windows)) + tuple(picks)]


def divisor_map(windows: Sequence[Window], divisor: Divisor) -> Array:
    """Each window's divisor, with size 1 on the axes along which it doesn't change."""
    result = np.ones((), np.int64)
    for window in windows:
        counts = window.counts(divisor)
        result = np.multiply.outer(result, counts[:1] if (counts == counts[0]).all() else counts)
    return result
