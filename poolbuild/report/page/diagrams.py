"""A pool as an SVG picture: its last two axes as a plane, and each axis as a strip."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from poolbuild.jobs import Json
from poolbuild.report.page.markup import Markup, tag
from poolbuild.report.page.pool_axes import Axis, axes_of, largest

# In pixels.
_STRIP_CELL, _PLANE_CELL, _LANE, _CAPTION = 11, 7, 6, 15
# The cells shown at each end of a long axis, and the room that stands for those between.
_STRIP_END, _PLANE_END, _GAP = 9, 5, 2
_MOST_LANES, _MOST_BINS = 4, 16
# Where two axes cross, the later kind wins.
_KINDS = ("input", "unread", "padding", "overhang")


class _Ruler(NamedTuple):
    """Places an axis's cells, leaving out the middle of a long one."""

    length: int
    end: int
    cell: int

    @property
    def is_elided(self) -> bool:
        return self.length > 2 * self.end + _GAP

    @property
    def shown(self) -> list[int]:
        if not self.is_elided:
            return list(range(self.length))
        return [*range(self.end), *range(self.length - self.end, self.length)]

    @property
    def middle(self) -> int:
        return (self.end + _GAP // 2) * self.cell

    def at(self, edge: int) -> int:
        """Where the cell at this position starts."""
        if not self.is_elided or edge <= self.end:
            return edge * self.cell
        if edge < self.length - self.end:
            return self.middle
        return (2 * self.end + _GAP - (self.length - edge)) * self.cell


def picture(pool: Json) -> Markup:
    named = axes_of(pool)
    parts, left, height = list[Markup](), 0, 0
    if len(named) >= 2:
        rows, columns = (_Ruler(axis.length, _PLANE_END, _PLANE_CELL) for _, axis in named[-2:])
        parts += _plane(named[-2][1], named[-1][1], rows, columns)
        if pool["kind"].startswith("roi"):
            parts.append(_region(pool, rows, columns))
        left, height = (2 * _PLANE_END + _GAP + 2) * _PLANE_CELL, rows.at(rows.length)
    names_by_axis: dict[Axis, list[str]] = {}
    for name, axis in named:
        names_by_axis.setdefault(axis, []).append(name)
    top, captions = 0, []
    for axis, names in names_by_axis.items():
        captions.append(f"{', '.join(names)}: {axis.caption}")
        caption = tag("text", captions[-1], y=-5)
        parts.append(
            tag("g.strip", caption, _strip(axis), transform=f"translate({left} {top + _CAPTION})")
        )
        top += _CAPTION + _STRIP_CELL + _lanes(axis) * _LANE + 4
    width, height = left + (2 * _STRIP_END + _GAP) * _STRIP_CELL + 4, max(height, top) + 4
    return tag(
        "svg",
        parts,
        viewBox=f"-2 -2 {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=f"{pool['kind']} pool; {'; '.join(captions)}",
    )


def _strip(axis: Axis) -> Iterator[Markup]:
    ruler = _Ruler(axis.length, _STRIP_END, _STRIP_CELL)
    yield from _cells([(axis.cell_kind(p), ruler.at(p), 0) for p in ruler.shown], _STRIP_CELL)
    if ruler.is_elided:
        yield _ellipsis(ruler.middle, _STRIP_CELL // 2, "h")
    windows = _windows_in_sight(axis, ruler)
    # Windows that are too many to stack are thinned out, but never the last.
    free_from = [0] * _lanes(axis)
    for window in windows:
        start = window * axis.stride
        left, right = ruler.at(start), ruler.at(start + axis.span)
        may_take_last_lane = window == axis.windows - 1 or _overlap(axis) <= _MOST_LANES
        usable = free_from if may_take_last_lane else free_from[:-1]
        lane = next((lane for lane, free in enumerate(usable) if free <= left), None)
        if lane is None:
            continue
        free_from[lane], y = right, _STRIP_CELL + 3 + lane * _LANE
        outline = f"M{left + 1} {y}h{right - left - 3}"
        if axis.dilation > 1:
            taps = [p for p in ruler.shown if p in range(start, start + axis.span, axis.dilation)]
            yield tag("path.reach", d=outline)
            outline = "".join(f"M{ruler.at(tap) + 1} {y}h{_STRIP_CELL - 3}" for tap in taps)
        yield tag(f"path.window{_edge_class(window, axis)}", d=outline)


def _windows_in_sight(axis: Axis, ruler: _Ruler) -> list[int]:
    """Those that lie wholly in one of the two ends, and the first and the last in any case."""
    near = {*range(axis.windows)[: len(ruler.shown)], *range(axis.windows)[-ruler.end :]}
    return [
        window
        for window in sorted(near)
        if not ruler.is_elided
        or window in (0, axis.windows - 1)
        or window * axis.stride + axis.span <= ruler.end
        or window * axis.stride >= ruler.length - ruler.end
    ]


def _overlap(axis: Axis) -> int:
    """The most windows that lie over one cell."""
    return min(axis.windows, -(-axis.span // axis.stride))


def _lanes(axis: Axis) -> int:
    return min(_overlap(axis), _MOST_LANES)


def _edge_class(window: int, axis: Axis) -> str:
    return ".edge" if window in (0, axis.windows - 1) else ""


def _plane(down: Axis, across: Axis, rows: _Ruler, columns: _Ruler) -> Iterator[Markup]:
    cells = [
        (max(down.cell_kind(y), across.cell_kind(x), key=_KINDS.index), columns.at(x), rows.at(y))
        for y, x in product(rows.shown, columns.shown)
    ]
    yield from _cells(cells, _PLANE_CELL)
    if columns.is_elided:
        yield _ellipsis(columns.middle, _PLANE_CELL // 2, "h")
    if rows.is_elided:
        yield _ellipsis(_PLANE_CELL // 2, rows.middle, "v")
    last = ((down.windows - 1) * down.stride, (across.windows - 1) * across.stride)
    for y, x in dict.fromkeys([(0, 0), last]) if down.windows else ():
        left, top = columns.at(x), rows.at(y)
        width, height = columns.at(x + across.span) - left, rows.at(y + down.span) - top
        yield tag("rect.frame", x=left - 0.5, y=top - 0.5, width=width, height=height)


def _region(pool: Json, rows: _Ruler, columns: _Ruler) -> Markup:
    """Regions are known only at run time, so this is one for example, cut into its bins."""
    down, across = (min(largest(size), _MOST_BINS) for size in pool["output_shape"][-2:])
    height, width = (ruler.at(ruler.length) * 0.7 for ruler in (rows, columns))
    left, top = width * 0.2, height * 0.2
    lines = [f"M{left:.1f} {top + height * i / down:.1f}h{width:.1f}" for i in range(down + 1)]
    lines += [f"M{left + width * i / across:.1f} {top:.1f}v{height:.1f}" for i in range(across + 1)]
    return tag("path.bins", d="".join(lines))


def _cells(cells: list[tuple[str, int, int]], side: int) -> Iterator[Markup]:
    """A path for each kind, as an element for each cell would make a large page slow."""
    for kind in _KINDS:
        # A stroke as wide as it is long.
        squares = [f"M{x} {y + side // 2}h{side - 1}" for own, x, y in cells if own == kind]
        if squares:
            yield tag(f"path.{kind}", d="".join(squares), stroke_width=side - 1)


def _ellipsis(x: int, y: int, direction: str) -> Markup:
    start = f"M{x - 5} {y}" if direction == "h" else f"M{x} {y - 5}"
    return tag("path.elided", d=f"{start}{direction}10")
