"""The forms that MNN accepts and then gets wrong at some shapes, and what to write instead."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, fixed, is_flexible, largest, may_be_empty, smallest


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


def with_batches_that_stay_paired(node: Node, op: ops.MatMul) -> Node | None:
    """MNN keeps the plan that pairs off two batches when a later call has to broadcast them.

    Before: y = matmul(a[m, n, M, K], b[n, K, N]), where m may be 1
    After:  y = matmul(a, expand(b, [m, n, K, N]))
    """
    batch = node.shape[:-2]
    first, second = sizes = [count(x.shape[:-2]) for x in node.inputs]
    may_pair = smallest(first - second) <= 0 <= largest(first - second) or 1 in map(smallest, sizes)
    if not may_pair or not is_flexible(sizes) or all(size in (1, count(batch)) for size in sizes):
        return None
    return apply(op, *(compose.expand(x, batch + x.shape[-2:]) for x in node.inputs))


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
