"""How much a source's output can show about an artifact.

An artifact that returns NaN, or zeros, agrees with a source that does so, whatever its weights are.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.tensors import Array

_NEARLY_ZERO = 1e-4
# A probability that stays this close to 0 or to 1 has found nothing.
_SATURATED = 0.05


class Clarity(IntEnum):
    """Whether an output varies enough for a wrong artifact to differ from it."""

    # NaN or zero throughout, or the same as for another input.
    SILENT = 0
    # Partly NaN, nearly zero, or one value throughout. A better input is worth looking for.
    WEAK = 1
    CLEAR = 2


def clarity(value: Array, node: Node) -> Clarity:
    if node.kind != "float":
        return Clarity.CLEAR if value.size else Clarity.SILENT
    low, high = _extremes(value)
    # NaN is not less than infinity either.
    has_non_numbers, finite = not high < np.inf, value
    if has_non_numbers or low == -np.inf:
        low, high = _extremes(finite := value[np.isfinite(value)])
    if low == high == 0:
        return Clarity.SILENT
    is_weak = (
        has_non_numbers
        or (low == high and finite.size > 1)
        or max(high, -low) < _NEARLY_ZERO
        or (_producer(node).op.name == "sigmoid" and (high < _SATURATED or low > 1 - _SATURATED))
    )
    return Clarity.WEAK if is_weak else Clarity.CLEAR


def _extremes(values: Array) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if values.size else (0, 0)


def expected_to_vary(graph: Graph) -> list[str]:
    """The outputs that should change with the inputs.

    Anchor boxes don't depend on them. The top class can be the same for any noise, and it is the
    scores behind it that are then judged, as a layer.
    """
    inputs = {port.node for port in graph.inputs}
    return [
        port.name
        for port in graph.outputs
        if 0 not in port.node.shape
        and not inputs.isdisjoint(walk([port.node], sources=graph.sources))
        and not isinstance(_producer(port.node).op, ops.ArgReduce)
    ]


def is_always_zero(node: Node) -> bool:
    """Exporters write `zeros_like(x)` as x times 0."""
    product = _producer(node)
    return product.op.name == "mul" and any(
        x.is_constant and not x.value.any() for x in product.inputs
    )


def _producer(node: Node) -> Node:
    """The step that computes an output's values, before they are only moved or pooled."""
    while node.op.moves_data or isinstance(node.op, ops.Cast | ops.Pool | ops.Resize):
        if isinstance(node.op, ops.Concat):
            break
        node = node.inputs[0]
    return node
