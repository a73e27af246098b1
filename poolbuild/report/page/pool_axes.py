"""Where a pool's windows lie along each axis, from its entry in a manifest."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.jobs import Json

_NAMES = {1: "L", 2: "HW", 3: "DHW"}


class Axis(NamedTuple):
    """Positions count from the first cell of padding."""

    # Its sizes before and after, each a number or a range such as "32..512".
    caption: str
    size: int
    windows: int = 0
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0
    pad_end: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """Where the last window ends."""
        return (self.windows - 1) * self.stride + self.span if self.windows else 0

    @property
    def length(self) -> int:
        return max(self.pad_begin + self.size + self.pad_end, self.reach)

    def cell_kind(self, position: int) -> str:
        end = self.pad_begin + self.size
        if position >= end + self.pad_end:
            return "overhang"
        if not self.pad_begin <= position < end:
            return "padding"
        return "unread" if self.windows and not self._is_read(position) else "input"

    def _is_read(self, position: int) -> bool:
        last = min(position // self.stride, self.windows - 1)
        first = max(0, -((self.span - 1 - position) // self.stride))
        # Offsets repeat their remainders after `dilation` windows.
        tried = range(first, min(last + 1, first + self.dilation))
        return any((position - window * self.stride) % self.dilation == 0 for window in tried)


def axes_of(pool: Json) -> list[tuple[str, Axis]]:
    """With their names. A flexible size is drawn at its largest."""
    wide, narrow = (pool[side][2:] for side in ("input_shape", "output_shape"))
    captions = [f"{before} → {after}" for before, after in zip(wide, narrow, strict=True)]
    if pool["kind"] == "unpool":
        wide, narrow = narrow, wide
    axes = []
    for index, caption in enumerate(captions):
        axis = Axis(caption, largest(wide[index]))
        if pool["kernel"]:
            fields = ("kernel", "strides", "dilations", "pads_begin", "pads_end")
            geometry = (largest(pool[field][index]) for field in fields)
            axis = Axis(caption, axis.size, largest(narrow[index]), *geometry)
        axes.append(axis)
    names = _NAMES.get(len(axes)) or [str(index + 2) for index in range(len(axes))]
    return list(zip(names, axes, strict=True))


def largest(size: int | str) -> int:
    return int(str(size).rpartition("..")[2])
