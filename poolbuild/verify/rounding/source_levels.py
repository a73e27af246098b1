"""Comparing the tensors that a quantised source holds as levels.

Other integers, such as indices, are either right or wrong. A level is a measurement, and its
neighbour is nearly right, so levels are compared as floats are.
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node
from poolbuild.ir.tensors import Array


def comparable(value: Array, node: Node) -> Array:
    """The node's value as it is, or if it holds levels, their distances from the zero point."""
    if _has_wide_levels(node):
        return value.astype(np.float32)
    grid = _grid_of_levels(node)
    return value.astype(np.float32) - np.float32(grid.zero_point) if grid else value


def _has_wide_levels(node: Node) -> bool:
    """Those of 16 bits have no grid, and are read as a rounding, a clip and a cast."""
    steps: list[Node] = []
    while node.inputs and node.op.name in ("cast", "clip", "add", "round") and len(steps) < 4:
        steps.append(node)
        node = node.inputs[0]
    names = [step.op.name for step in steps if step.op.name != "add"]
    return names[:3] == ["cast", "clip", "round"] and steps[0].dtype in ("int16", "uint16")


def _grid_of_levels(node: Node) -> Grid | None:
    if node.dtype not in ("int8", "uint8"):
        return None
    # A reader casts levels to floats and back for a max pool or a resize.
    while node.op.moves_data or node.op.name in ("cast", "max_pool", "resize", "clip", "round"):
        node = node.inputs[0]
    return node.op.grid if isinstance(node.op, ops.Quantize) else None


def rounds_as_it_runs(graph: Graph) -> bool:
    """Whether a runtime may quantise the graph's tensors, so that two runtimes differ by steps."""
    return any(
        isinstance(node.op, ops.Quantize | ops.FakeQuantize | ops.DynamicQuantize)
        or asks_for_dynamic_input(node)
        for node in graph.nodes
    )


def asks_for_dynamic_input(weights: Node) -> bool:
    """Kernels for 4-bit weights quantise their input too."""
    values = weights.quantized
    return values is not None and (values.is_dynamic or values.bits == 4)
