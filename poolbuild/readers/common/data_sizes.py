"""Sizes that a layer takes from the data, and making two such sizes agree."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import (
    Shape,
    Size,
    count,
    depends_on_data,
    disagreement,
    largest,
    linear_form,
    mismatch,
    replaced,
    require_positive,
    smallest,
)
from poolbuild.readers.common.parameters import LayerCall, sizes_in


def run_time_sizes(
    call: LayerCall, node: Node, low: int = 0, high: int = limits.TENSOR_ELEMENTS
) -> tuple[Size, ...]:
    """The integers in a short vector. Those that are computed are held between two bounds."""
    if node.is_known or node.kind != "int" or node.rank > 1:
        return sizes_in(node)
    from poolbuild.readers.common.computed_sizes import is_short, sizes_held

    return sizes_held(call, node, low, high) if is_short(node) else sizes_in(node)


def run_time_shape(call: LayerCall, node: Node) -> Shape:
    """Like `run_time_sizes`, for a layer that fails on a negative one."""
    sizes = run_time_sizes(call, node)
    for size in sizes:
        require_positive(size + 1, lambda: f"it is given the sizes {list(sizes)}")
    return sizes


def with_plain_sizes(call: LayerCall, x: Node) -> Node:
    """A symbol stands for each formula over the data, whose bounds would soon be too loose."""
    made, shape = call.step.assembly.computed_sizes, []
    for size in x.shape:
        if depends_on_data([size]) and not linear_form(size):
            if size not in made:
                bounds = max(smallest(size), 0), min(largest(size), limits.TENSOR_ELEMENTS)
                made[size] = call.step.size_from_data(compose.size_scalar(size), *bounds)
            size = made[size]
        shape.append(size)
    return compose.reshape(x, shape)


def true_positions(call: LayerCall, x: Node) -> Node:
    """Where a tensor isn't zero, as positions in its flattened form."""
    flags = compose.reshape(compose.cast(x, "bool"), (count(x.shape),))
    if flags.is_constant:
        return apply(ops.NonZero(int(flags.value.sum())), flags)
    # PyTorch looks through one mask again for each tensor that it filters.
    counted = call.step.assembly.computed_sizes
    if x not in counted:
        counted[x] = call.step.size_from_data(true_count(flags), 0, largest(flags.shape[0]))
    return apply(ops.NonZero(call.step.as_assumed(counted[x])), flags)


def true_count(flags: Node) -> Node:
    return compose.reduce("sum", compose.cast(flags, "int64"), range(flags.rank), keep=False)


def assumed(x: Node, shape: Shape) -> Node:
    """`x`, which the source needs to have this shape. Sizes from the data are taken on trust."""
    if len(shape) != x.rank or any(
        pair[0] != pair[1] and not depends_on_data(pair)
        for pair in zip(x.shape, shape, strict=True)
    ):
        raise mismatch(f"it is given a tensor of {list(x.shape)}, and needs one of {list(shape)}")
    for have, need in zip(x.shape, shape, strict=True):
        if isinstance(have, int) and have != need:
            # The layer is read again, with the fixed size in place of the other.
            raise disagreement(f"it is given {have} elements where it needs {need}", [have], [need])
    return compose.reshape(x, shape)


def assumed_axis(x: Node, axis: int, size: Size) -> Node:
    """Like `assumed`, for one axis. Any other misfit is left for the layer's op to report."""
    if not -x.rank <= axis < x.rank or not depends_on_data([x.shape[axis], size]):
        return x
    return compose.reshape(x, replaced(x.shape, axis % x.rank, size))


def plainest(sizes: Sequence[Size]) -> Size:
    """Of sizes that the source needs to be equal, the first that doesn't depend on the data."""
    return min(sizes, key=lambda size: depends_on_data([size]))


def joinable(parts: Sequence[Node], axis: int) -> Sequence[Node]:
    """The parts of a concatenation, with one size for each of the other axes."""
    if not any(depends_on_data(x.shape) for x in parts) or len({x.rank for x in parts}) > 1:
        return parts
    columns = zip(*(x.shape for x in parts), strict=True)
    first = list(map(plainest, columns))
    return [assumed(x, (*first[:axis], x.shape[axis], *first[axis + 1 :])) for x in parts]


def broadcastable(call: LayerCall, *operands: Node, kept: int = 0) -> Sequence[Node]:
    """Where two sizes meet and the data decides one, they may be equal or either may be 1.

    The last `kept` axes take no part.
    """
    if not call.step.assembly.sizes_made:
        return operands
    result = list(operands)
    for axis in range(-max(x.rank for x in operands), -kept):
        wide = {i: x.shape[axis] for i, x in enumerate(result) if x.rank >= -axis}
        sizes = list(dict.fromkeys(size for size in wide.values() if size != 1))
        if len(sizes) < 2 or not depends_on_data(sizes):
            continue
        never_one = [size for size in sizes if smallest(size) > 1]
        common = plainest(never_one) if never_one else _first_that_is_not_one(call, sizes)
        for index, size in wide.items():
            if size not in (1, common) and smallest(size) > 1:
                result[index] = assumed_axis(result[index], axis, common)
            elif size not in (1, common):
                rows = compose.binary("min", compose.arange(common), size - 1)
                result[index] = compose.take(result[index], rows, result[index].rank + axis)
    return result


def _first_that_is_not_one(call: LayerCall, sizes: Sequence[Size]) -> Size:
    chosen, *others = map(compose.size_scalar, sizes)
    for other in others:
        chosen = compose.where(compose.binary("equal", chosen, 1), other, chosen)
    return call.step.size_from_data(chosen, 0, max(map(largest, sizes)))
