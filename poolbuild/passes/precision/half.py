"""Choosing, from the graph's structure, what stays in fp32 in a half-precision artifact."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, constant_power
from poolbuild.ir.sizes import count, largest
from poolbuild.ir.tensors import LARGEST_HALF, SMALLEST_NORMAL_HALF

# Half-precision sums are reported to stall or overflow from 4,096 cells. This leaves a margin.
LARGE_SUM = 1024
# Half precision holds whole numbers up to this.
_EXACT_IN_HALF = 2048
# Core ML is reported to get a padded half-precision average wrong with a kernel of 7.
_SUSPECT_PADDED_KERNEL = 7
# A constant of this size stands for infinity in a mask. It is no weight, and needs no warning.
_STANDS_FOR_INFINITY = 1e9
# The most steps from a square to its root. PyTorch's local response norm takes about ten.
_LONGEST_NORM = 16


def weights_out_of_range(graph: Graph, warnings: list[str]) -> set[Node]:
    """The nodes whose constants stay in fp32: precise ones, and where half would lose them."""
    return _users_of(_constants_out_of_range(graph), graph, warnings)


def single_precision_nodes(graph: Graph, warnings: list[str]) -> set[Node]:
    """For a target that computes in half precision, and doesn't just store weights in it."""
    peaks = _constants_out_of_range(graph)
    kept = _users_of(peaks, graph, warnings)
    kept.update(node for node in graph.nodes if isinstance(node.op, ops.Carried))
    huge = {node for node, peak in peaks.items() if peak > LARGEST_HALF}
    # Floats that follow from integers alone, such as the angles of rotary positions.
    counted: set[Node] = set()
    steps = [node for node in graph.nodes if node.inputs]
    for node in steps:
        if node.op.has("rescales"):
            kept.update(_steps_from_squares(node), _products_behind_a_ratio(node))
    for node in steps:
        if huge and not huge.isdisjoint(node.inputs):
            kept.add(node)
            huge.update([node] if _stays_huge(node, huge) else [])
        if _follows_from_integers(node, counted):
            counted.add(node)
        if node in counted or _loses_too_much(node) or _inherits(node, kept):
            kept.add(node)
    return kept


def cells_reduced(x: Node, axes: tuple[int, ...]) -> int:
    return largest(count(x.shape[axis] for axis in axes))


def _constants_out_of_range(graph: Graph) -> dict[Node, float]:
    """Each with its largest magnitude."""
    floats = (node for node in graph.nodes if node.is_constant and node.kind == "float")
    peaks = ((node, node.weights.largest_magnitude()) for node in floats)
    return {x: peak for x, peak in peaks if peak > LARGEST_HALF or 0 < peak < _smallest_peak(x)}


def _smallest_peak(constant: Node) -> float:
    """Below this, half precision keeps too few digits of the values, or of their scales."""
    return 32 * SMALLEST_NORMAL_HALF if constant.quantized else SMALLEST_NORMAL_HALF


def _users_of(peaks: dict[Node, float], graph: Graph, warnings: list[str]) -> set[Node]:
    users = {node for node in graph.nodes if node.origin.precise}
    if not peaks:
        return users
    for node in graph.nodes:
        for source in filter(peaks.__contains__, node.inputs):
            peak = peaks[source]
            # A tiny bias is lost in the sum at either precision.
            if peak > LARGEST_HALF or source in node.inputs[:2]:
                users.add(node)
            is_mask = peak >= _STANDS_FOR_INFINITY and not _has_weights(node)
            if peak > LARGEST_HALF and not is_mask and not node.origin.precise and node.layer:
                warnings.append(
                    f"layer {node.layer.name!r}: a weight of {peak:.3g} is out of "
                    "fp16's range, so the layer stays in fp32"
                )
    return users


def _has_weights(node: Node) -> bool:
    return isinstance(node.op.core, ops.Conv | ops.ConvTranspose | ops.Linear | ops.MatMul)


def _computed_floats(node: Node) -> list[Node]:
    return [x for x in node.inputs if x.kind == "float" and not x.is_constant]


def _stays_huge(node: Node, huge: set[Node]) -> bool:
    if node.op.name in ("max", "min"):
        # A huge constant is only a bound on the other operand.
        return not huge.isdisjoint(_computed_floats(node))
    return node.kind == "float" and (node.op.moves_data or node.op.has("keeps_magnitude"))


def _follows_from_integers(node: Node, counted: set[Node]) -> bool:
    op = node.op
    if isinstance(op, ops.Cast):
        return node.kind == "float" and node.inputs[0].kind == "int"
    if not counted or counted.isdisjoint(node.inputs):
        return False
    is_outer_product = isinstance(op, ops.Linear | ops.MatMul) and node.inputs[0].shape[-1] == 1
    is_light = op.moves_data or isinstance(op, ops.Elementwise | ops.Reduce) or is_outer_product
    return is_light and counted.issuperset(_computed_floats(node))


def _inherits(node: Node, kept: set[Node]) -> bool:
    """Whether rounding its inputs would undo the work of the fp32 steps before it."""
    if node.kind != "float":
        # A comparison takes a value as it is, with no cast either way.
        return any(x in kept or not x.inputs for x in _computed_floats(node))
    if kept.isdisjoint(node.inputs):
        return False
    sources = [x for x in node.inputs if x.kind == "float" and x in kept]
    if node.op.name == "mul":
        return any(map(_is_reciprocal, sources))
    return bool(sources) and (node.op.moves_data or node.op.has("rescales"))


def _is_reciprocal(node: Node) -> bool:
    """That of a tiny epsilon overflows, so multiplying by it is a division like any other."""
    if node.op.name == "div":
        return node.inputs[0].is_constant
    return (constant_power(node) or 0) < 0


def _steps_from_squares(last: Node) -> set[Node]:
    """The steps from each square to a log, a root or a divisor. Squares overflow from 256.

    One layer with weights may lie between them, as the mel filters of a spectrum do.
    """
    if last.op.name == "pow" and (constant_power(last) or 1) >= 1:
        return set()
    found: set[Node] = set()
    pending: list[tuple[Node, tuple[Node, ...]]] = [(last.inputs[last.op.name == "div"], (last,))]
    seen: set[Node] = set()
    while pending:
        node, path = pending.pop()
        path += (node,)
        if node in found or (constant_power(node) or 0) > 1:
            found.update(path)
        elif node not in seen and len(path) < _LONGEST_NORM and _carries_squares(node, path):
            seen.add(node)
            pending += [(source, path) for source in _computed_floats(node)]
    return found


def _carries_squares(node: Node, path: tuple[Node, ...]) -> bool:
    op = node.op
    if _has_weights(node):
        return len(_computed_floats(node)) == 1 and not any(map(_has_weights, path[:-1]))
    is_sum = isinstance(op, ops.Reduce | ops.Pool | ops.CumSum | ops.ScaleShift)
    return (
        is_sum or op.moves_data or op.has("keeps_magnitude") or op.name in ("clip", "div", "relu")
    )


def _products_behind_a_ratio(last: Node) -> list[Node]:
    """Linear attention divides by products of activations, with no softmax to keep them small."""
    steps, node = [last], last.inputs[-1]
    while last.op.name == "div" and len(steps) < _LONGEST_NORM and not node.is_known:
        steps.append(node)
        sources = _computed_floats(node)
        if isinstance(node.op, ops.MatMul) and len(sources) == 2:
            return steps + [x for x in sources if isinstance(x.op, ops.MatMul)]
        if len(sources) != 1 or not (node.op.moves_data or node.op.name in ("add", "max", "clip")):
            break
        (node,) = sources
    return []


def _loses_too_much(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Pool):
        is_suspect = any(w.is_padded and w.kernel >= _SUSPECT_PADDED_KERNEL for w in op.windows)
        return op.kind == "lp" or (op.kind == "average" and (op.cells >= LARGE_SUM or is_suspect))
    if isinstance(op, ops.Reduce) and op.function not in ("max", "min"):
        return op.function == "prod" or cells_reduced(node.inputs[0], op.axes) >= LARGE_SUM
    if isinstance(op, ops.ArgReduce):
        return cells_reduced(node.inputs[0], (op.axis,)) > _EXACT_IN_HALF
    if isinstance(op, ops.FakeQuantize):
        return op.grid.scale < SMALLEST_NORMAL_HALF or op.grid.high - op.grid.low > LARGEST_HALF
    if isinstance(op, ops.Clip):
        return 0 < op.low < SMALLEST_NORMAL_HALF
    # The first squares its input, and the others would round again at every cell or step.
    return isinstance(op, ops.Lrn | ops.CumSum | ops.Loop | ops.Recurrent)
