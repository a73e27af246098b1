"""Splitting by way of a sequence, as PyTorch does when the sizes are computed."""

from __future__ import annotations

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import axis_of, fixed, mismatch
from poolbuild.limits import UNROLLED_STEPS
from poolbuild.readers.onnx.registry import Call, Flag, ints_in, reads, sizes_in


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


@reads("SequenceAt", since=11)
def sequence_at(call: Call, sequence: Node, position: Node) -> Node:
    if sequence.dtype != "tuple":
        raise UnsupportedError("its input is not from SplitToSequence", "export it with Split")
    (index,) = ints_in(compose.reshape(position, ()))
    return apply(ops.Pick(index), sequence)
