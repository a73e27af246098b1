"""Keeping onnxruntime's products of 8-bit integers exact on every processor.

On x86 without VNNI it multiplies uint8 data by int8 weights with an instruction that adds each two
products in 16 bits, and clips the sum. Weights that we round stay small enough for that. Larger
ones become uint8, whose kernels are exact, but about half as fast with VNNI.

Before: y = linear(x, (levels - zero) * scale)
After:  y = linear(x, ((levels + 128) - (zero + 128)) * scale)
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, node_of
from poolbuild.ir.tensors import view_of
from poolbuild.passes.quantize.roles import grid_of, has_grids, quantized_table

# Twice 255 times this fits in 16 bits.
_HIGHEST_SIGNED_LEVEL = 64


def highest_level(layer: Node) -> int:
    """Other layers compute in floats, and so can use all levels."""
    is_on_grid = isinstance(layer.op, ops.Conv) and grid_of(layer.inputs[0])
    return _HIGHEST_SIGNED_LEVEL if is_on_grid or isinstance(layer.op, ops.Linear) else 127


def with_unsigned_levels(graph: Graph) -> Graph:
    stored = {x: values for x in graph.nodes if (values := x.quantized) and values.bits == 8}
    signed = {x: values for x, values in stored.items() if values.array.dtype == np.int8}
    if not signed or not _has_unsigned_data(graph, stored.values()):
        return graph
    # By their views, so that a table still shares its levels with the layer that it is tied to.
    unsigned = {
        view_of(values.array): values.unsigned().array
        for node, values in signed.items()
        if not all(map(quantized_table, graph.users[node])) and _may_clip(values)
    }

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        values = signed.get(original)
        if values is None or (levels := unsigned.get(view_of(values.array))) is None:
            return original.with_inputs(inputs)
        zero_point = np.asarray(values.zero_point.view(np.uint8) ^ 128)
        return node_of(replace(values, array=levels, zero_point=zero_point))

    return graph.rebuilt(build)


def _has_unsigned_data(graph: Graph, stored: Iterable[ops.Quantized]) -> bool:
    """onnxruntime carries levels through other steps, so then any layer may get such a kernel."""
    is_from_constants = any(values.is_dynamic or values.middle for values in stored)
    return is_from_constants or has_grids(graph) or any(port.grid for port in graph.inputs)


def _may_clip(values: ops.Quantized) -> bool:
    lowest, highest = int(values.array.min(initial=0)), int(values.array.max(initial=0))
    return max(-lowest, highest) > _HIGHEST_SIGNED_LEVEL
