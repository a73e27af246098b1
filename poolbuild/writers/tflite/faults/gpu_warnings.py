"""Warnings for the layers that no form makes right on every GPU."""

from __future__ import annotations

from poolbuild.errors import listing
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, largest
from poolbuild.ir.tensors import LARGEST_HALF
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.writers.max_floor import floor_warnings, is_mask

# What the GPU's max pool starts from.
_MAX_POOL_FLOOR = -10_000
# Half precision holds every whole number up to this one.
_EXACT_IN_HALF = 2048


def note_gpu_limits(graph: Graph, target: Capabilities, notes: list[str]) -> Graph:
    """Leaves the graph as it is."""
    notes += floor_warnings(graph, _MAX_POOL_FLOOR, "the max pool of LiteRT's GPU")
    layers: dict[str, dict[str, None]] = {}
    for node in graph.nodes:
        if node.layer and (cause := _why_half_fails(node)):
            layers.setdefault(cause, {})[node.layer.name] = None
    notes += [
        f"{listing(names)}: {cause}, so a GPU must run the .tflite in fp32, not in its default "
        "precision (in LiteRT, set enforce_f32)"
        for cause, names in layers.items()
    ]
    return graph


def _why_half_fails(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.RoiAlign | ops.RoiMaxPool):
        return "half precision rounds the corners of regions"
    if isinstance(op, ops.Unpool) and op.windows is None:
        positions = count(node.inputs[0].shape[0 if op.across_planes else 2 :])
        if largest(positions) > _EXACT_IN_HALF:
            return f"half precision can't count beyond {_EXACT_IN_HALF:,} positions"
    if is_mask(node, LARGEST_HALF):
        return f"a constant beyond {LARGEST_HALF:,.0f} is infinite in half precision"
    return None
