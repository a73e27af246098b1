"""Sequences of tensors. Their lengths are known as the model is read, so no artifact holds one."""

from __future__ import annotations

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import axis_of, fixed, mismatch
from poolbuild.limits import UNROLLED_STEPS
from poolbuild.readers.common.data_sizes import joinable
from poolbuild.readers.common.parameters import ints_in, sizes_in
from poolbuild.readers.common.positions import from_the_front
from poolbuild.readers.onnx.registry import Call, Flag, reads


@reads("SplitToSequence", since=11)
def split_to_sequence(
    call: Call, x: Node, split: Node | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> Node:
    axis = axis_of(axis, x.rank)
    if split and split.rank:
        return apply(ops.Tuple(), *compose.split(x, axis, sizes_in(split)))
    size, (each,) = fixed(x.shape[axis]), ints_in(split) if split else (1,)
    if each < 1 or size > each * UNROLLED_STEPS:
        raise mismatch(f"an axis of {size} can't be split into parts of {each}")
    parts = compose.split(x, axis, [min(each, size - start) for start in range(0, size, each)])
    parts = parts if split or keepdims else [compose.squeeze(part, [axis]) for part in parts]
    return apply(ops.Tuple(), *parts)


@reads("SequenceEmpty", "SequenceConstruct", since=11)
def sequence_of(call: Call, first: Node | None = None, *rest: Node, dtype: int = 1) -> Node:
    return apply(ops.Tuple(), *filter(None, [first]), *rest)


def _items(sequence: Node) -> list[Node]:
    if sequence.dtype != "tuple":
        raise UnsupportedError("its input is not a sequence", "export the model with Split")
    return compose.picks(sequence)


def _place(position: Node, length: int, *, may_append: bool = False) -> int:
    (index,) = ints_in(compose.reshape(position, ()))
    if not -length <= index < length + may_append:
        raise mismatch(f"position {index} is out of range for {length} tensors")
    return index


@reads("SequenceAt", since=11)
def sequence_at(call: Call, sequence: Node, position: Node) -> Node:
    items = _items(sequence)
    if not position.is_known and len({item.type for item in items}) == 1:
        index = from_the_front(compose.reshape(position, ()), len(items))
        return compose.take(compose.stack(items), index, 0)
    return items[_place(position, len(items))]


@reads("SequenceInsert", since=11)
def sequence_insert(call: Call, sequence: Node, x: Node, position: Node | None = None) -> Node:
    items = _items(sequence)
    items.insert(_place(position, len(items), may_append=True) if position else len(items), x)
    return apply(ops.Tuple(), *items)


@reads("SequenceErase", since=11)
def sequence_erase(call: Call, sequence: Node, position: Node | None = None) -> Node:
    items = _items(sequence)
    del items[_place(position or compose.size_scalar(-1), len(items))]
    return apply(ops.Tuple(), *items)


@reads("SequenceLength", since=11)
def sequence_length(call: Call, sequence: Node) -> Node:
    return compose.size_scalar(len(_items(sequence)))


@reads("ConcatFromSequence", since=11)
def concat_from_sequence(call: Call, sequence: Node, *, axis: int, new_axis: Flag = 0) -> Node:
    items = _items(sequence)
    if not items:
        raise mismatch("its sequence is empty")
    axis = axis_of(axis, items[0].rank + new_axis)
    return compose.stack(items, axis) if new_axis else compose.concat(joinable(items, axis), axis)
