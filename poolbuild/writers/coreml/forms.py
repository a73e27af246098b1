"""Limits of Core ML's ops that hold in both formats."""

import math

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.writers.op_table import has_short_pads

MAX_RANK = 5


def is_native_pad(node: Node, op: ops.Pad) -> bool:
    """Reflection and replication reach only the last two axes, and no further than their size."""
    if op.mode == "constant":
        return True
    is_on_planes = node.rank >= 3 and all(axis >= node.rank - 2 for axis in op.padded_axes)
    return op.mode != "wrap" and is_on_planes and has_short_pads(node, op)


def is_native_clip(node: Node, op: ops.Clip) -> bool:
    return -math.inf < op.low < op.high < math.inf


def is_native_power(node: Node, op: ops.Binary) -> bool:
    """With the constant base 2, Core ML is reported to compute the square of the exponent."""
    base = node.inputs[0]
    return not (base.is_constant and (base.value == 2).any() and (base.value > 0).all())


def unread_inputs(graph: Graph) -> list[Node]:
    """Core ML is reported to fail to run a model with one, so a writer adds a step to read it."""
    return [port.node for port in graph.inputs if port.node not in graph.uses]
