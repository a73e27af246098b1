"""Rounding and quantised tables, for the targets that lack them."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, node_of
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.quantize.levels import rounded
from poolbuild.passes.quantize.roles import quantized_table


def rounding_as_arithmetic(node: Node, op: ops.FakeQuantize, target: Capabilities) -> Node:
    return rounded(node.inputs[0], op.grid)


def tie_breaking_as_arithmetic(node: Node, op: ops.BreakTies, target: Capabilities) -> Node:
    (x,) = node.inputs
    if op.grid.dtype == "uint8":
        return x + op.margin
    return x + compose.clip(x - op.zero, -op.margin, op.margin)


def lookup_of_levels_then_scales(node: Node, op: ops.Gather, target: Capabilities) -> Node | None:
    """Only the rows that are looked up become floats.

    Before: y = gather(levels * scales, ids)
    After:  y = gather(levels, ids) * gather(scales, ids)
    """
    if not (table := quantized_table(node)):
        return None
    ids, values = node.inputs[1], table.signed()
    ones = np.ones((1, 1), np.int8)
    plain = replace(values, scale=ones.astype(np.float32), zero_point=0 * ones, bits=8)
    blocks = values.scale.shape[1]
    if values.scale.size > 1:
        values = values.per_channel(0)

    def looked_up(rows: Node, width: int) -> Node:
        if rows.shape == (1, 1):
            return compose.reshape(rows, ())
        found = compose.take(rows, ids, 0)
        return compose.reshape(found, (node.shape[0], blocks, width)) if blocks > 1 else found

    steps = looked_up(node_of(plain), values.block_shape[1])
    if not values.is_symmetric:
        steps = steps - looked_up(compose.floats(values.zero_point), 1)
    return compose.reshape(steps * looked_up(compose.floats(values.scale), 1), node.shape)
