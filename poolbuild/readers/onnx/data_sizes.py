"""Sizes that a layer takes from the data, and making two such sizes agree."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, Size, count, depends_on_data, largest, mismatch, smallest
from poolbuild.readers.onnx.registry import Call, sizes_in


def run_time_sizes(call: Call, node: Node, low: int, high: int) -> tuple[Size, ...]:
    """The integers in a short vector. Those that are computed are held between two bounds."""
    if node.is_known or node.kind != "int" or largest(count(node.shape)) > limits.RANK:
        return sizes_in(node)
    within = compose.binary("min", compose.binary("max", compose.cast(node, "int64"), low), high)
    vector = compose.reshape(within, (count(node.shape),))
    elements = compose.split(vector, 0, [1] * largest(vector.shape[0]))
    return tuple(call.step.size_from_data(compose.reshape(x, ()), low, high) for x in elements)


def true_positions(call: Call, x: Node) -> Node:
    """Where a tensor isn't zero, as positions in its flattened form."""
    flags = compose.reshape(compose.cast(x, "bool"), (count(x.shape),))
    if flags.is_constant:
        return apply(ops.NonZero(int(flags.value.sum())), flags)
    # PyTorch looks through one mask again for each tensor that it filters.
    counted = call.step.assembly.non_zeros
    if x not in counted:
        counted[x] = call.step.size_from_data(true_count(flags), 0, largest(flags.shape[0]))
    return apply(ops.NonZero(counted[x]), flags)


def true_count(flags: Node) -> Node:
    return compose.reduce("sum", compose.cast(flags, "int64"), range(flags.rank), keep=False)


def assumed(x: Node, shape: Shape) -> Node:
    """`x`, which the source needs to have this shape. Sizes from the data are taken on trust."""
    if len(shape) != x.rank or any(
        pair[0] != pair[1] and not depends_on_data(pair)
        for pair in zip(x.shape, shape, strict=True)
    ):
        raise mismatch(f"it is given a tensor of {list(x.shape)}, and needs one of {list(shape)}")
    return compose.reshape(x, shape)


def joinable(parts: Sequence[Node], axis: int) -> Sequence[Node]:
    """The parts of a concatenation, with one size for each of the other axes."""
    first = parts[0].shape
    if not any(depends_on_data(x.shape) for x in parts) or any(x.rank != len(first) for x in parts):
        return parts
    return [assumed(x, (*first[:axis], x.shape[axis], *first[axis + 1 :])) for x in parts]


def broadcastable(call: Call, *operands: Node) -> Sequence[Node]:
    """Where two sizes meet and the data decides one, they may be equal or either may be 1."""
    if not call.step.assembly.sizes_made:
        return operands
    result = list(operands)
    for axis in range(-max(x.rank for x in operands), 0):
        wide = {i: x.shape[axis] for i, x in enumerate(result) if x.rank >= -axis}
        sizes = list(dict.fromkeys(size for size in wide.values() if size != 1))
        if len(sizes) < 2 or not depends_on_data(sizes):
            continue
        common = next((size for size in sizes if smallest(size) > 1), None)
        common = _first_that_is_not_one(call, sizes) if common is None else common
        for index, size in wide.items():
            if size not in (1, common):
                rows = compose.binary("min", compose.arange(common), size - 1)
                result[index] = compose.take(result[index], rows, result[index].rank + axis)
    return result


def _first_that_is_not_one(call: Call, sizes: Sequence[Size]) -> Size:
    chosen, *others = map(compose.size_scalar, sizes)
    for other in others:
        chosen = compose.where(compose.binary("equal", chosen, 1), other, chosen)
    return call.step.size_from_data(chosen, 0, max(map(largest, sizes)))
