"""Taking a block out of a tensor, and putting one in."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Size, axis_of, largest, mismatch, smallest
from poolbuild.ir.slicing import clamped_span
from poolbuild.readers.common.computed_sizes import Computed, is_short, lowest, traced
from poolbuild.readers.common.data_sizes import run_time_sizes
from poolbuild.readers.common.parameters import ints_in, size_in
from poolbuild.readers.tflite.ops.movement import concatenation
from poolbuild.readers.tflite.registry import Call, reads


def _elements(vector: Node, length: int) -> list[Node]:
    """Each as a scalar, which is known if it can be, whatever the others are."""
    if vector.kind != "int" or vector.shape != (length,) or not is_short(vector):
        raise mismatch(f"it takes {length} integers where it is given {vector.type}")
    return [
        compose.cast(compose.reshape(compose.narrow(vector, 0, at, 1), ()), "int64")
        if isinstance(element, Computed)
        else compose.size_scalar(element)
        for at, element in enumerate(traced(vector))
    ]


def _run(x: Node, axis: int, start: Node, length: Size) -> Node:
    """A fixed number of elements from a computed start is a gather, whose shape is fixed too."""
    if start.is_known:
        return compose.narrow(x, axis, size_in(start), length)
    return compose.take(x, compose.arange(length) + start, axis)


@reads("SLICE", reading="moved")
def slice_(call: Call, x: Node, begin: Node, size: Node) -> Node:
    starts: list[Size] = []
    sizes: list[Size] = []
    pairs = zip(_elements(begin, x.rank), _elements(size, x.rank), strict=True)
    for axis, (start, length) in enumerate(pairs):
        whole = x.shape[axis]
        if not start.is_known and length.is_constant and size_in(length) != -1:
            x, start = _run(x, axis, start, size_in(length)), compose.size_scalar(0)
        (first,) = run_time_sizes(call, start, 0, largest(whole))
        if not length.is_known and lowest(length) < 0:
            rest = compose.size_scalar(whole) - start
            length = compose.where(compose.binary("less", length, 0), rest, length)
        (taken,) = run_time_sizes(call, length, 0, largest(whole))
        starts.append(first)
        sizes.append(whole - first if taken == -1 else taken)
    return compose.crop(x, tuple(starts), tuple(sizes))


@reads("STRIDED_SLICE", reading="moved")
def strided_slice(call: Call, x: Node, begin: Node, end: Node, strides: Node) -> Node:
    """Each entry is as in Python's `x[a:b:c, i, None, ...]`, and masks say which kind it is."""
    steps = ints_in(strides)
    firsts, stops = (_elements(bound, len(steps)) for bound in (begin, end))

    def has(mask: str, entry: int) -> bool:
        return bool(call.option(f"{mask}_mask") >> entry & 1)

    ellipses = [entry for entry in range(len(steps)) if has("ellipsis", entry)]
    named = sum(not (has("ellipsis", at) or has("new_axis", at)) for at in range(len(steps)))
    if named > x.rank or len(ellipses) > 1 or 0 in steps:
        raise mismatch(f"its {len(steps)} bounds don't suit a tensor of {list(x.shape)}")
    spans: list[tuple[Size, Size, int]] = []
    shape: list[Size] = []

    def keep(axes: int) -> None:
        kept = x.shape[len(spans) :][:axes]
        spans.extend((0, size, 1) for size in kept)
        shape.extend(kept)

    for entry, (first, stop, step) in enumerate(zip(firsts, stops, steps, strict=True)):
        if entry in ellipses:
            keep(x.rank - named)
        elif has("new_axis", entry):
            shape.append(1)
        elif has("shrink_axis", entry):
            size = x.shape[len(spans)]
            first = compose.size_scalar(0) if has("begin", entry) else first
            index = compose.where(compose.binary("less", first, 0), first + size, first)
            if not index.is_known:
                x, index = _run(x, len(spans), index, 1), compose.size_scalar(0)
            spans.append((size_in(index), 1, 1))
        else:
            size = x.shape[len(spans)]
            reach, way = largest(size) + 1, 1 if step > 0 else -1
            stop = first + stop if call.option("offset") else stop
            bounds = [
                sign * way * reach
                if has(mask, entry)
                else run_time_sizes(call, at, -reach, reach)[0]
                for mask, at, sign in (("begin", first, -1), ("end", stop, 1))
            ]
            spans.append((*clamped_span(size, bounds[0], bounds[1], step), step))
            shape.append(spans[-1][1])
    keep(x.rank)
    starts, sizes, by = zip(*spans, strict=True) if spans else ((), (), ())
    return compose.reshape(compose.crop(x, starts, sizes, by), shape)


@reads("DYNAMIC_UPDATE_SLICE", reading="moved")
def update_slice(call: Call, x: Node, part: Node, begin: Node) -> Node:
    if part.rank != x.rank or any(
        smallest(a - b) > 0 for a, b in zip(part.shape, x.shape, strict=True)
    ):
        raise mismatch(f"{list(part.shape)} doesn't fit into {list(x.shape)}")
    return _with_part(x, part, _elements(begin, x.rank))


def _with_part(x: Node, part: Node, starts: list[Node]) -> Node:
    """A start from which the part wouldn't fit is moved back."""
    axis = next((a for a in range(x.rank) if part.shape[a] != x.shape[a]), None)
    if axis is None:
        return part
    length, room = part.shape[axis], x.shape[axis] - part.shape[axis]
    start = compose.binary("min", compose.binary("max", starts[axis], 0), room)
    return _written(x, _with_part(_run(x, axis, start, length), part, starts), axis, start)


def _written(x: Node, part: Node, axis: int, start: Node) -> Node:
    if not start.is_constant:
        return apply(ops.WriteSlice(axis), x, part, start)
    first, stop = size_in(start), size_in(start) + part.shape[axis]
    head, tail = (
        compose.narrow(x, axis, *run) for run in ((0, first), (stop, x.shape[axis] - stop))
    )
    return compose.concat([head, part, tail], axis)


@reads("CONCATENATION", custom=True)
def list_write(
    call: Call, x: Node, zeros: Node, head: Node, after: Node, rest: Node, item: Node
) -> Node:
    """See `tensor_lists.py`. Slices with any other bounds are read as they stand."""
    axis, start = axis_of(call.option("axis"), x.rank), _elements(head, x.rank)[0]
    is_one_row = not (axis or call.activation) and item.shape == (1, *x.shape[1:])
    if is_one_row and _cuts_one_row(x, zeros, head, after, rest):
        return _written(x, item, 0, start)
    return concatenation(call, slice_(call, x, zeros, head), item, slice_(call, x, after, rest))


def _cuts_one_row(x: Node, zeros: Node, head: Node, after: Node, rest: Node) -> bool:
    if any(bound.shape != (x.rank,) or bound.kind != "int" for bound in (zeros, after, rest)):
        return False
    (index, *sizes), (following, *starts) = traced(head), traced(after)
    is_whole = set(traced(zeros)) | set(starts) <= {0} and set(traced(rest)) | set(sizes) <= {-1}
    if not (is_whole and isinstance(index, Computed) and isinstance(following, Computed)):
        return False
    return following.key == (ops.Binary("add"), head.dtype, index.key, 1)
