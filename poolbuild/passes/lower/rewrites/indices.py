"""The positions of maxima, and unpooling, from gathers and comparisons.

A position in a plane stays an integer, as a GPU's half-precision floats can't count beyond 2,048.
Some runtimes hold integers as floats, which are exact below 2**24.
"""

from __future__ import annotations

import math

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.ops.pooling import plane_offsets
from poolbuild.ir.sizes import count, fixed, fixed_shape
from poolbuild.ir.tensors import EXACT_IN_FLOAT, Array, check_size
from poolbuild.ir.unrolling import unrolled
from poolbuild.ir.windows import Window
from poolbuild.passes.lower.capabilities import Capabilities


def require_exact(cells: int) -> None:
    if cells >= EXACT_IN_FLOAT:
        raise UnsupportedError(
            f"its indices go beyond {EXACT_IN_FLOAT:,}", "use a smaller input, or the onnx target"
        )


def _cells_of_windows(windows: tuple[Window, ...]) -> Array:
    """The flat position of each window's cells, as [windows, kernel cells]. Padding is -1."""
    sizes = fixed_shape(window.size for window in windows)
    require_exact(math.prod(sizes))
    check_size(tuple(w.output * w.kernel for w in windows), limits.COMPUTED_ELEMENTS // 8)
    cells = np.zeros((1, 1), np.int64)
    for window, size in zip(windows, sizes, strict=True):
        before, along = cells[:, None, :, None], window.positions()[None, :, None, :]
        joined = np.where((before < 0) | (along < 0) | (along >= size), -1, before * size + along)
        cells = joined.reshape(len(cells) * along.shape[1], -1)
    return cells


def _planes(x: Node) -> Node:
    return compose.flatten(x, 2)


def from_the_pool_itself(node: Node, op: ops.MaxIndices, target: Capabilities) -> Node | None:
    if not op.across_planes or op.column_major:
        return None
    both = apply(ops.MaxWithIndices(op.windows), *node.inputs)
    return apply(ops.Pick(1), both) if target.is_native(both) else None


def first_cell_that_equals_the_max(node: Node, op: ops.MaxIndices, target: Capabilities) -> Node:
    (x,) = node.inputs
    cells = _cells_of_windows(op.windows)
    plane = fixed(count(x.shape[2:]))
    is_empty = (cells < 0).all(axis=1)
    # A pad cell repeats a real cell of its window, which changes neither the max nor its place.
    cells = np.where(cells < 0, np.maximum(cells.max(axis=1, keepdims=True), 0), cells)
    cells = np.sort(cells, axis=1)
    values = compose.take(_planes(x), cells, 1)
    windows, kernel = cells.shape
    require_exact(cells.size)
    losers = compose.holds("less", values, compose.reduce("max", values, [2]))
    turns = compose.binary("max", losers * (kernel - 1), np.arange(kernel)[None, None])
    first = compose.cast(compose.reduce("min", turns, [2], keep=False), "int64")
    positions = constant(op.numbering().reshape(-1)[cells.reshape(-1)].astype(np.int64))
    found = compose.take(positions, first + np.arange(windows)[None] * kernel, 0)
    found = compose.reshape(found, node.shape)
    if op.across_planes and count(x.shape[:2]) != 1:
        found = found + plane_offsets(fixed_shape(x.shape), plane)
    if is_empty.any():
        is_real = (~is_empty).reshape(1, 1, *fixed_shape(node.shape[2:]))
        found = (found + 1) * is_real - 1
    return compose.precise(found, x)


def from_the_windows_over_each_cell(
    node: Node, op: ops.Unpool, target: Capabilities
) -> Node | None:
    """Each cell takes the value of the last window over it whose index names it."""
    if op.windows is None:
        return None
    x, indices = node.inputs
    plane = math.prod(op.sizes)
    if op.across_planes and count(x.shape[:2]) != 1:
        indices = indices - plane_offsets(fixed_shape(x.shape), plane)
    places, values = _planes(indices), _planes(x)
    result: Node | None = None
    for windows in _windows_over_cells(_cells_of_windows(op.windows), plane):
        # No index is -2: that of a window with no cell is -1.
        wanted = np.where(windows < 0, -2, np.arange(plane))[None]
        picks = np.maximum(windows, 0)
        names_it = compose.binary("equal", compose.take(places, picks, 1), wanted)
        result = compose.where(names_it, compose.take(values, picks, 1), result or 0)
    assert result is not None
    return compose.precise(compose.reshape(result, node.shape), *node.inputs)


def _windows_over_cells(cells: Array, plane: int) -> list[Array]:
    """For each cell, the first window that holds it, the second, and so on. -1 is none."""
    windows, _ = np.nonzero(cells >= 0)
    order = np.argsort(cells[cells >= 0], kind="stable")
    windows, held = windows[order], cells[cells >= 0][order]
    turns = np.arange(len(held)) - np.searchsorted(held, held)
    layers = [np.full(plane, -1) for _ in unrolled(int(turns.max(initial=0)) + 1)]
    for turn, layer in enumerate(layers):
        layer[held[turns == turn]] = windows[turns == turn]
    return layers


def by_comparing_every_index(node: Node, op: ops.Unpool, target: Capabilities) -> Node:
    """For indices of unknown origin. The cost is the product of the two sizes."""
    rows = 1 if op.across_planes else count(node.shape[:2])
    values, indices = (compose.reshape(x, (rows, 1, -1)) for x in node.inputs)
    cells, sources = fixed(count(node.shape) // rows), fixed(values.shape[2])
    require_exact(max(cells, sources))
    if fixed(rows) * cells * sources > limits.COMPUTED_ELEMENTS:
        raise UnsupportedError(
            "its indices don't come straight from a pool, and it is too large to search",
            "keep the max pool that makes the indices in the same model, or choose another target",
        )
    turns = np.arange(1, sources + 1)[None, None]
    places = compose.cast(indices, "float32")
    hits = compose.holds("equal", places, np.arange(cells)[None, :, None]) * turns
    is_last = compose.binary("equal", compose.reduce("max", hits, [2]), turns)
    placed = compose.reduce("sum", compose.where(is_last, values, 0), [2])
    return compose.precise(compose.reshape(placed, node.shape), *node.inputs)
