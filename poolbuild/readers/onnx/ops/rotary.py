"""Rotary positions: ONNX's op, and onnxruntime's two."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from poolbuild.ir import compose
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import count, fixed, mismatch
from poolbuild.readers.onnx.heads import rotated
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, Ints, reads


@reads("RotaryEmbedding", since=23)
def rotary_embedding(
    call: Call,
    x: Node,
    cosines: Node,
    sines: Node,
    positions: Node | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Node:
    if not (x.rank == 4 or (x.rank == 3 and num_heads > 0)):
        raise mismatch(f"{num_heads} heads don't suit an input of {list(x.shape)}")
    heads = x if x.rank == 4 else compose.reshape(x, (*x.shape[:2], num_heads, -1))
    cos, sin = (compose.take(t, positions, 0) if positions else t for t in (cosines, sines))
    if 2 * count(cos.shape[-1:]) != (rotary_embedding_dim or heads.shape[3]):
        raise mismatch(f"angles of {list(cos.shape)} don't suit an input of {list(x.shape)}")
    axis = 1 if x.rank == 4 else 2
    turned = rotated(heads, cos, sin, is_interleaved=bool(interleaved), heads_axis=axis)
    return compose.reshape(turned, x.shape)


def _by_tables(
    call: Call,
    x: Node,
    tables: tuple[Node, Node],
    look_up: Callable[[Node], Node],
    interleaved: Flag,
    heads: int,
    width: int,
) -> Node:
    """Without a number of heads, a head has as many features as the tables turn."""
    if x.rank not in (3, 4) or any(table.rank != 2 or 0 in table.shape for table in tables):
        raise mismatch(f"tables of {list(tables[0].shape)} don't suit an input of {list(x.shape)}")
    heads = heads or fixed(x.shape[-1]) // (2 * fixed(tables[0].shape[1]))
    cos, sin = map(look_up, tables)
    return rotary_embedding(
        call, x, cos, sin, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=width
    )


@reads(f"{MICROSOFT}RotaryEmbedding", since=1)
def onnxruntimes_rotary_embedding(
    call: Call,
    x: Node,
    positions: Node,
    cosines: Node,
    sines: Node,
    *,
    interleaved: Flag = 0,
    is_packed_batching: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Node:
    # Neither `scale` nor `is_packed_batching` changes what onnxruntime computes.
    if positions.rank < 2:
        steps = compose.with_rank(compose.arange(count(x.shape[-2:-1])), 2)
        positions = steps + compose.reshape(positions, ())

    def look_up(table: Node) -> Node:
        return compose.take(table, positions, 0)

    tables = cosines, sines
    return _by_tables(call, x, tables, look_up, interleaved, num_heads, rotary_embedding_dim)


@reads(f"{MICROSOFT}MRotaryEmbedding", since=1)
def multimodal_rotary_embedding(
    call: Call,
    x: Node,
    positions: Node,
    cosines: Node,
    sines: Node,
    *,
    interleaved: Flag = 0,
    is_packed_batching: Flag = 0,
    mrope_layout: Flag = 0,
    mrope_section: Ints,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Node:
    """A token has three positions: its time, its row and its column. Each turns some pairs."""
    pairs = count(cosines.shape[1:])
    fits = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == pairs
    if not fits or positions.rank != 3 or positions.shape[0] != 3:
        raise mismatch(f"sections of {list(mrope_section)} don't suit its tables or its positions")
    owners = np.repeat(np.arange(3), mrope_section)
    if mrope_layout:
        turn, owner = np.divmod(np.arange(len(owners)), 3)
        owners = np.where(turn < np.array(mrope_section)[owner], owner, 0)

    def look_up(table: Node) -> Node:
        rows = (compose.squeeze(each, [0]) for each in compose.split(positions, 0, [1] * 3))
        angles, *others = (compose.take(table, each, 0) for each in rows)
        for index, other in enumerate(others, 1):
            angles = compose.where(constant(owners == index), other, angles)
        return angles if scale == 1 else angles * scale

    tables = cosines, sines
    return _by_tables(call, x, tables, look_up, interleaved, num_heads, rotary_embedding_dim)
