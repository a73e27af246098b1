"""The forms that MNN accepts and then gets wrong at some shapes, and what to write instead."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, fixed, may_be_empty


def with_one_side_broadcast(node: Node, op: ops.MatMul) -> Node | None:
    """If both sides hold equally many matrices, MNN pairs them off, whatever their shapes.

    Before: y = matmul(a[4, 1, M, K], b[4, K, N])
    After:  y = matmul(expand(a, [4, 4, M, K]), b)
    """
    a, b = node.inputs
    batches = [compose.with_rank(x, node.rank).shape[:-2] for x in (a, b)]
    if node.shape[:-2] in batches:
        return None
    sizes = [count(batch) for batch in batches]
    if all(isinstance(size, int) for size in sizes) and sizes[0] != sizes[1]:
        return None
    if a.is_constant:
        return apply(node.op, a, compose.expand(b, node.shape[:-2] + b.shape[-2:]))
    return apply(node.op, compose.expand(a, node.shape[:-2] + a.shape[-2:]), b)


def loses_its_last_pixel(conv: Node) -> bool:
    """With i8mm, the integer kernel reads a wrong register for one last pixel of four channels.

    It takes pixels in pairs, and channels by eight.
    """
    batch, channels, *planes = conv.shape
    pixels = count([batch, *planes])
    return 0 < fixed(channels) % 8 <= 4 and (not isinstance(pixels, int) or pixels % 2 == 1)


def pad_of_something(node: Node, op: ops.Pad) -> Node | None:
    """Around an empty tensor, MNN pads with zeros whatever the value.

    Before: y = pad(x, -1)
    After:  y = where(pad(ones, 0) > 0, pad(x, 0), -1)
    """
    (x,) = node.inputs
    if op.mode != "constant" or op.value == 0 or not op.is_fixed or not may_be_empty(x.shape):
        return None
    if node.kind == "bool":
        return None
    is_inside = compose.expand(compose.floats(1), x.shape)
    inside = compose.binary("greater", compose.pad(is_inside, op.pairs), 0)
    return compose.where(inside, compose.pad(x, op.pairs), op.value)
