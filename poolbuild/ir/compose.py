"""Shorthand for building graphs, shared by readers and rewrites. A no-op adds no node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Node, apply, constant
from poolbuild.ir.ops.movement import PadMode
from poolbuild.ir.ops.reduction import Reduction
from poolbuild.ir.sizes import (
    Shape,
    Size,
    broadcast,
    count,
    fixed,
    fixed_shape,
    is_flexible,
    mismatch,
    replaced,
)
from poolbuild.ir.tensors import Array, Kind

Operand: TypeAlias = "Node | Array | float"


def floats(values: Array | Sequence[float] | float) -> Node:
    return constant(np.asarray(values, np.float32))


def unary(function: str, x: Node) -> Node:
    return apply(ops.Unary(function), x)


def binary(function: str, a: Node, b: Operand) -> Node:
    return apply(ops.Binary(function), a, a.operand(b))


def where(condition: Node, a: Node, b: Operand) -> Node:
    return apply(ops.Where(), condition, a, a.operand(b))


def clip(x: Node, low: float, high: float) -> Node:
    return apply(ops.Clip(low, high), x)


def cast(x: Node, kind: Kind) -> Node:
    return x if x.kind == kind else apply(ops.Cast(kind), x)


def holds(comparison: str, a: Node, b: Operand) -> Node:
    """1.0 where the comparison holds, else 0.0."""
    return cast(binary(comparison, a, b), "float")


def reshape(x: Node, shape: Iterable[Size]) -> Node:
    """One size may be -1."""
    sizes = tuple(shape)
    if sizes.count(-1) == 1:
        known = count(size for size in sizes if size != -1)
        if known == 0:
            raise mismatch(f"a tensor of {list(x.shape)} can't be reshaped to {list(sizes)}")
        rest = count(x.shape) // known
        if rest * known == count(x.shape):
            sizes = replaced(sizes, sizes.index(-1), rest)
    return x if sizes == x.shape else apply(ops.Reshape(sizes), x)


def flatten(x: Node, axis: int) -> Node:
    return reshape(x, (count(x.shape[:axis]), count(x.shape[axis:])))


def with_rank(x: Node, rank: int) -> Node:
    """Add leading axes of size 1."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def on_channels(vector: Node, rank: int) -> Node:
    """A per-channel vector, shaped to broadcast over a channels-first tensor."""
    return reshape(vector, (1, count(vector.shape)) + (1,) * (rank - 2))


def squeeze(x: Node, axes: Sequence[int]) -> Node:
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in axes))


def transpose(x: Node, perm: Iterable[int]) -> Node:
    order = tuple(perm)
    return x if order == tuple(range(x.rank)) else apply(ops.Transpose(order), x)


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def concat(parts: Sequence[Node], axis: int) -> Node:
    ops.Concat(axis).infer([part.type for part in parts])
    filled = [part for part in parts if part.shape[axis] != 0] or list(parts[:1])
    return filled[0] if len(filled) == 1 else apply(ops.Concat(axis), *filled)


def crop(x: Node, starts: Shape, sizes: Shape, steps: tuple[int, ...] | None = None) -> Node:
    steps = tuple(1 if n == 1 else s for n, s in zip(sizes, steps or (1,) * x.rank, strict=True))
    if sizes == x.shape and set(steps) <= {1} and set(starts) <= {0}:
        return x
    return apply(ops.Slice(starts, sizes, steps), x)


def narrow(x: Node, axis: int, start: Size, size: Size, step: int = 1) -> Node:
    steps = tuple(step if other == axis else 1 for other in range(x.rank))
    return crop(x, replaced((0,) * x.rank, axis, start), replaced(x.shape, axis, size), steps)


def split(x: Node, axis: int, sizes: Sequence[Size]) -> list[Node]:
    parts = []
    start: Size = 0
    for size in sizes:
        parts.append(narrow(x, axis, start, size))
        start = start + size
    if start != x.shape[axis]:
        raise mismatch(f"parts of {list(sizes)} don't add up to an axis of {x.shape[axis]}")
    return parts


def take(x: Node, indices: Node | Array, axis: int) -> Node:
    """Gather with indices of any rank."""
    picks = indices if isinstance(indices, Node) else constant(indices.astype(np.int64))
    gathered = apply(ops.Gather(axis), x, reshape(picks, (count(picks.shape),)))
    return reshape(gathered, (*x.shape[:axis], *picks.shape, *x.shape[axis + 1 :]))


def pad(
    x: Node, pairs: Sequence[tuple[Size, Size]], value: float = 0, mode: PadMode = "constant"
) -> Node:
    """Pad the last axes. A negative amount crops."""
    full = [(0, 0)] * (x.rank - len(pairs)) + [(fixed(a), fixed(b)) for a, b in pairs]
    sizes = tuple(n + min(a, 0) + min(b, 0) for n, (a, b) in zip(x.shape, full, strict=True))
    x = crop(x, tuple(max(-a, 0) for a, _ in full), sizes)
    before, after = tuple(max(a, 0) for a, _ in full), tuple(max(b, 0) for _, b in full)
    if not any(before + after):
        return x
    return apply(ops.Pad(before, after, mode, float(value)), x)


def pad_axis(x: Node, axis: int, pair: tuple[Size, Size], value: float = 0) -> Node:
    return pad(x, [pair] + [(0, 0)] * (x.rank - axis - 1), value)


def expand(x: Node, shape: Shape) -> Node:
    result = broadcast(x.shape, shape)
    if x.is_constant and not is_flexible(result):
        return constant(np.broadcast_to(x.value, fixed_shape(result)))
    x = with_rank(x, len(result))
    repeats = tuple(1 if a == b else fixed(b) for a, b in zip(x.shape, result, strict=True))
    return apply(ops.Tile(repeats), x) if result != x.shape else x


def reduce(function: Reduction, x: Node, axes: Iterable[int], *, keep: bool = True) -> Node:
    chosen = tuple(sorted(set(axes)))
    reduced = apply(ops.Reduce(function, chosen), x) if chosen else x
    return reduced if keep else squeeze(reduced, chosen)


def arg_reduce(function: Literal["max", "min"], x: Node, axis: int, *, last: bool = False) -> Node:
    if not last:
        return apply(ops.ArgReduce(function, axis), x)
    size = fixed(x.shape[axis])
    return (size - 1) - arg_reduce(function, narrow(x, axis, size - 1, size, -1), axis)


def linear(x: Node, weights: Node, bias: Node | None = None) -> Node:
    """x @ weights.T + bias over the last axis."""
    if x.rank < 1 or weights.rank != 2:
        raise mismatch(f"weights of {list(weights.shape)} don't suit an input of {list(x.shape)}")
    rows = flatten(x, x.rank - 1)
    if not weights.is_constant:
        product = apply(ops.MatMul(), rows, transpose(weights, (1, 0)))
    elif bias is not None and bias.is_constant and bias.shape == weights.shape[:1]:
        product, bias = apply(ops.Linear(), rows, weights, bias), None
    else:
        product = apply(ops.Linear(), rows, weights)
    product = reshape(product, (*x.shape[:-1], weights.shape[0]))
    return product if bias is None else product + bias


def lp_norm(x: Node, p: float, axes: Iterable[int]) -> Node:
    if p == 1:
        return reduce("sum", unary("abs", x), axes)
    if p == 2:
        return precise(unary("sqrt", reduce("sum", x * x, axes)), x)
    return precise(reduce("sum", unary("abs", x) ** p, axes) ** (1 / p), x)


def precise(result: Node, *sources: Node) -> Node:
    """Mark the steps from `sources` to `result` as needing single precision."""
    pending = [result]
    while pending:
        node = pending.pop()
        if node.inputs and node.layer is None and not node.precise and node not in sources:
            node.precise = True
            pending.extend(node.inputs)
    return result
