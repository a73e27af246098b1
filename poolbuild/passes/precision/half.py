"""What stays in fp32 in a lowered graph, whose nodes are a target's own ops."""

from __future__ import annotations

from collections.abc import Mapping

from poolbuild.ir import causes, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, largest
from poolbuild.ir.tensors import EXACT_IN_HALF, LARGEST_HALF, SMALLEST_NORMAL_HALF
from poolbuild.passes.precision.structure import (
    Causes,
    computed_floats,
    has_weights,
    kept_by_structure,
    users_of,
)

# Half-precision sums are reported to stall or overflow from 4,096 cells. This leaves a margin.
LARGE_SUM = 1024
# Core ML is reported to get a padded half-precision average wrong with a kernel of 7.
_SUSPECT_PADDED_KERNEL = 7
# A constant of this size stands for infinity in a mask. It is no weight, and needs no warning.
_STANDS_FOR_INFINITY = 1e9


def weights_out_of_range(graph: Graph, warnings: list[str]) -> Causes:
    """The nodes whose constants stay in fp32: precise ones, and where half would lose them."""
    return users_of(_constants_out_of_range(graph, warnings), graph) | _marked(graph)


def single_precision_nodes(graph: Graph, warnings: list[str]) -> Causes:
    """For a format that gives each step its precision."""
    given = {node: cause for node in graph.nodes if (cause := _kernel_limit(node))}
    peaks = _constants_out_of_range(graph, warnings)
    return kept_by_structure(graph, peaks, given | _marked(graph), lambda cast: True)


def kept_from_accelerators(graph: Graph, ignored: tuple[str, ...]) -> Causes:
    """For a format that doesn't: the marked steps, and the moves that lowering put among them."""
    kept = {
        node: cause
        for node, cause in _marked(graph).items()
        if cause not in ignored and (node.kind == "float" or computed_floats(node))
    }
    moves = [x for x in graph.nodes if x.kind == "float" and x.op.moves_data] if kept else []
    exact: set[Node] = set()
    for node in moves:
        if sources := [x for x in computed_floats(node) if x in kept]:
            kept.setdefault(node, kept[sources[0]])
        elif all(x in exact or not x.inputs for x in computed_floats(node)):
            exact.add(node)
    for node in reversed(moves):
        if node in exact and (users := [x for x in graph.users[node] if x in kept]):
            kept.setdefault(node, kept[users[0]])
    return kept


def cells_reduced(x: Node, axes: tuple[int, ...]) -> int:
    return largest(count(x.shape[axis] for axis in axes))


def _marked(graph: Graph) -> Causes:
    return {node: node.origin.precise for node in graph.nodes if node.origin.precise}


def _constants_out_of_range(graph: Graph, warnings: list[str]) -> dict[Node, float]:
    """Each with its largest magnitude."""
    floats = (node for node in graph.nodes if node.is_constant and node.kind == "float")
    every = ((node, node.weights.largest_magnitude()) for node in floats)
    peaks = {x: peak for x, peak in every if peak > LARGEST_HALF or 0 < peak < _smallest_peak(x)}
    warnings += _warnings(graph, peaks) if peaks else []
    return peaks


def _smallest_peak(constant: Node) -> float:
    """Below this, half precision keeps too few digits of the values, or of their scales."""
    return 32 * SMALLEST_NORMAL_HALF if constant.quantized else SMALLEST_NORMAL_HALF


def _warnings(graph: Graph, peaks: Mapping[Node, float]) -> list[str]:
    return [
        f"layer {node.layer.name!r}: a weight of {peak:.3g} is out of "
        "fp16's range, so the layer stays in fp32"
        for node in graph.nodes
        if node.layer and node.origin.precise in ("", causes.CONSTANT, causes.OVERFLOW)
        for peak in (peaks.get(source, 0) for source in node.inputs)
        if peak > LARGEST_HALF and (peak < _STANDS_FOR_INFINITY or has_weights(node))
    ]


def _kernel_limit(node: Node) -> str | None:
    """Where Apple's half-precision kernels lose too much."""
    op = node.op
    if isinstance(op, ops.Pool):
        is_suspect = any(w.is_padded and w.kernel >= _SUSPECT_PADDED_KERNEL for w in op.windows)
        is_long = op.kind == "average" and (op.cells >= LARGE_SUM or is_suspect)
        return causes.SQUARES if op.kind == "lp" else causes.SUMS if is_long else None
    if isinstance(op, ops.Reduce) and op.function in ("mean", "sum"):
        return causes.SUMS if cells_reduced(node.inputs[0], op.axes) >= LARGE_SUM else None
    if isinstance(op, ops.ArgReduce) and cells_reduced(node.inputs[0], (op.axis,)) > EXACT_IN_HALF:
        return causes.COUNT
    if isinstance(op, ops.FakeQuantize):
        is_lost = op.grid.scale < SMALLEST_NORMAL_HALF or op.grid.high - op.grid.low > LARGEST_HALF
        return causes.CONSTANT if is_lost else None
    if isinstance(op, ops.Lrn):
        return causes.SQUARES
    if isinstance(op, ops.Carried | ops.CumSum | ops.Loop | ops.Recurrent):
        return causes.SUMS
    # A comparison takes an input as it is, with no cast either way.
    takes_an_input = node.kind != "float" and any(not x.inputs for x in computed_floats(node))
    return causes.CHOICE if takes_an_input else None
