"""Choosing the nodes that must stay in single precision in a half-precision artifact."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, largest
from poolbuild.ir.tensors import LARGEST_HALF, SMALLEST_NORMAL_HALF

# Half-precision sums are reported to stall or overflow from 4,096 cells. This leaves a margin.
_LARGE_WINDOW = 1024
# Core ML is reported to get a padded half-precision average wrong with a kernel of 7.
_SUSPECT_PADDED_KERNEL = 7
# These turn a value that half precision would flush or overflow back into an ordinary one.
_RESCALING = ("sqrt", "log", "pow", "div")
# PyTorch's local response norm takes the most steps, about ten.
_LONGEST_NORM = 16


def weights_out_of_range(graph: Graph, warnings: list[str]) -> set[Node]:
    """The nodes whose constants stay in fp32: precise ones, and where half would lose them."""
    peaks = {
        x: x.weights.largest_magnitude() for x in graph.nodes if x.is_constant and x.kind == "float"
    }
    found = {
        x for x, peak in peaks.items() if peak > LARGEST_HALF or 0 < peak < SMALLEST_NORMAL_HALF
    }
    users = {node for node in graph.nodes if node.origin.precise}
    for node in graph.nodes if found else ():
        for source in found.intersection(node.inputs):
            # A tiny bias is lost in the sum at either precision.
            if peaks[source] > LARGEST_HALF or source in node.inputs[:2]:
                users.add(node)
            if peaks[source] > LARGEST_HALF and not node.origin.precise and node.layer:
                warnings.append(
                    f"layer {node.layer.name!r}: a weight of {peaks[source]:.3g} is out of "
                    "fp16's range, so the layer stays in fp32"
                )
    return users


def single_precision_nodes(graph: Graph, warnings: list[str]) -> set[Node]:
    """For a target that computes in half precision, and doesn't just store weights in it."""
    kept = weights_out_of_range(graph, warnings)
    for node in graph.nodes:
        op = node.op
        kept.update(_steps_from_power_to_root(node))
        sources = [x for x in node.inputs if x.kind == "float" and x in kept]
        inherits = op.moves_data or op.name in _RESCALING
        if (
            _loses_too_much(node)
            or (inherits and sources)
            or (op.name == "mul" and any(map(_is_reciprocal, sources)))
        ):
            kept.add(node)
    return kept


def _exponent(node: Node) -> float | None:
    if node.op.name == "sqrt":
        return 0.5
    if node.op.name == "mul" and node.inputs[0] is node.inputs[1]:
        return 2
    if node.op.name == "pow" and node.inputs[1].is_constant and count(node.inputs[1].shape) == 1:
        return float(node.inputs[1].value.item())
    return None


def _is_reciprocal(node: Node) -> bool:
    """That of a tiny epsilon overflows, so multiplying by it is a division like any other."""
    if node.op.name == "div":
        return node.inputs[0].is_constant
    return (_exponent(node) or 0) < 0


def _steps_from_power_to_root(root: Node) -> list[Node]:
    """The steps of a norm that an exporter wrote out. Squares overflow from 256."""
    exponent = _exponent(root)
    steps = [root] if exponent is not None and exponent < 1 else []
    while 0 < len(steps) < _LONGEST_NORM:
        sources = {x for x in steps[-1].inputs if not x.is_constant}
        if len(sources) != 1:
            break
        steps += sources
        if (_exponent(steps[-1]) or 0) > 1:
            return steps
        op = steps[-1].op
        if not (op.moves_data or isinstance(op, ops.Elementwise | ops.Reduce | ops.Pool)):
            break
    return []


def _loses_too_much(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Pool):
        is_suspect = any(w.is_padded and w.kernel >= _SUSPECT_PADDED_KERNEL for w in op.windows)
        return op.kind == "lp" or (
            op.kind == "average" and (op.cells >= _LARGE_WINDOW or is_suspect)
        )
    if isinstance(op, ops.Reduce) and op.function not in ("max", "min"):
        cells = count(node.inputs[0].shape[axis] for axis in op.axes)
        return op.function == "prod" or largest(cells) >= _LARGE_WINDOW
    if isinstance(op, ops.Clip):
        return 0 < op.low < SMALLEST_NORMAL_HALF
    # These square their input, or turn floats into exact results and back.
    return isinstance(op, ops.Lrn | ops.Standardize | ops.Cast | ops.CumSum) or node.kind != "float"
