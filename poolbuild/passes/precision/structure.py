"""The steps that need fp32 for their place in the graph, whatever the size of the values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from poolbuild.ir import causes, ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node, constant_power
from poolbuild.ir.tensors import LARGEST_HALF, SMALLEST_NORMAL_HALF
from poolbuild.passes.precision.scaled_forms import is_scaled_to_its_peak

# For each step that stays in fp32, one of `ir/causes.py`.
Causes: TypeAlias = dict[Node, str]

# The most steps from a square to its root. PyTorch's local response norm takes about ten.
_LONGEST_NORM = 16
_EXTREMES = ("max_pool", "reduce_max", "reduce_min")


def kept_by_structure(
    graph: Graph, peaks: Mapping[Node, float], given: Causes, is_a_count: Callable[[Node], bool]
) -> Causes:
    """Adds to the `given` steps.

    `peaks` has the constants that half precision can't hold, and `is_a_count` says of a cast from
    integers whether they can be too large.
    """
    kept = users_of(peaks, graph) | given
    huge = {node for node, peak in peaks.items() if peak > LARGEST_HALF}
    # Floats that follow from integers alone, such as the angles of rotary positions.
    counted: set[Node] = set()
    steps = [node for node in graph.nodes if node.inputs]
    for node in steps:
        if node.op.has("rescales"):
            found = (*_steps_from_squares(node), *_products_behind_a_ratio(node))
            kept |= {x: causes.SQUARES for x in found if x not in kept}
    for node in steps:
        if _lets_in_the_lowest(node) or (huge and not huge.isdisjoint(node.inputs)):
            kept.setdefault(node, causes.CONSTANT)
            huge.update([node] if _stays_huge(node, huge) else [])
        if _follows_from_integers(node, counted, is_a_count):
            counted.add(node)
            kept.setdefault(node, causes.COUNT)
        elif node not in kept and (cause := _own_cause(node) or _inherited(node, kept)):
            kept[node] = cause
        if node.op.has("compares"):
            kept |= {x: causes.CHOICE for x in _to_round_alike(node, kept) if x not in kept}
    return kept


def users_of(peaks: Mapping[Node, float], graph: Graph) -> Causes:
    users: Causes = {}
    for node in graph.nodes if peaks else ():
        for source in filter(peaks.__contains__, node.inputs):
            # A tiny bias is lost in the sum at either precision.
            if peaks[source] > LARGEST_HALF or source in node.inputs[:2]:
                users[node] = causes.CONSTANT
    return users


def has_weights(node: Node) -> bool:
    return isinstance(node.op.core, ops.Conv | ops.ConvTranspose | ops.Linear | ops.MatMul)


def computed_floats(node: Node) -> list[Node]:
    return [x for x in node.inputs if x.kind == "float" and not x.is_constant]


def _lets_in_the_lowest(node: Node) -> bool:
    """A clip that only makes an infinity finite. Half precision would undo that."""
    op = node.op
    if not isinstance(op, ops.Clip) or min(-op.low, op.high) <= LARGEST_HALF:
        return False
    return min(-op.low, op.high) < float("inf")


def _stays_huge(node: Node, huge: set[Node]) -> bool:
    if node.op.name in ("max", "min"):
        # A huge constant is only a bound on the other operand.
        return not huge.isdisjoint(computed_floats(node))
    if isinstance(node.op, ops.Reduce | ops.Pool) or _lets_in_the_lowest(node):
        return True
    return node.kind == "float" and (node.op.moves_data or node.op.has("keeps_magnitude"))


def _follows_from_integers(
    node: Node, counted: set[Node], is_a_count: Callable[[Node], bool]
) -> bool:
    op = node.op
    if isinstance(op, ops.Cast):
        return node.kind == "float" and node.inputs[0].kind == "int" and is_a_count(node)
    if not counted or counted.isdisjoint(node.inputs):
        return False
    is_outer_product = isinstance(op, ops.Linear | ops.MatMul) and node.inputs[0].shape[-1] == 1
    is_light = op.moves_data or isinstance(op, ops.Elementwise | ops.Reduce) or is_outer_product
    return is_light and counted.issuperset(computed_floats(node))


def _inherited(node: Node, kept: Causes) -> str | None:
    """Where rounding its inputs would undo the work of the fp32 steps before it."""
    if not (sources := [x for x in node.inputs if x in kept and x.kind == "float"]):
        return None
    if node.op.name == "mul":
        sources = list(filter(_is_reciprocal, sources))
    elif node.kind == "float" and not (node.op.moves_data or node.op.has("rescales")):
        return None
    return kept[sources[0]] if sources and not isinstance(node.op, ops.SizeOf) else None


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
    operand = last.inputs[1 if last.op.name == "div" else 0]
    pending: list[tuple[Node, tuple[Node, ...]]] = [(operand, (last,))]
    seen: set[Node] = set()
    while pending:
        node, path = pending.pop()
        path += (node,)
        if node in found or (constant_power(node) or 0) > 1:
            found.update(() if is_scaled_to_its_peak(node.inputs[0]) else path)
        elif node not in seen and len(path) < _LONGEST_NORM and _carries_squares(node, path):
            seen.add(node)
            pending += [(source, path) for source in computed_floats(node)]
    return found


def _carries_squares(node: Node, path: tuple[Node, ...]) -> bool:
    op = node.op
    if has_weights(node):
        return len(computed_floats(node)) == 1 and not any(map(has_weights, path[:-1]))
    is_sum = isinstance(op, ops.Reduce | ops.Pool | ops.CumSum | ops.ScaleShift)
    return (
        is_sum or op.moves_data or op.has("keeps_magnitude") or op.name in ("clip", "div", "relu")
    )


def _products_behind_a_ratio(last: Node) -> list[Node]:
    """Linear attention divides by products of activations, with no softmax to keep them small."""
    steps, node = [last], last.inputs[-1]
    while last.op.name == "div" and len(steps) < _LONGEST_NORM and not node.is_known:
        steps.append(node)
        sources = computed_floats(node)
        if isinstance(node.op, ops.MatMul) and len(sources) == 2:
            return steps + [x for x in sources if isinstance(x.op, ops.MatMul)]
        if len(sources) != 1 or not (node.op.moves_data or node.op.name in ("add", "max", "clip")):
            break
        (node,) = sources
    return []


def _own_cause(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.Clip) and 0 < op.low < SMALLEST_NORMAL_HALF:
        return causes.CONSTANT
    return causes.OVERFLOW if op.name == "reduce_prod" and node.kind == "float" else None


def _to_round_alike(comparison: Node, kept: Causes) -> list[Node]:
    """Where a tensor is compared with values picked from it, both sides must be rounded or neither.

    That is so as it stands if the tensor is computed in half precision.
    """
    sides = [
        walk([x], sources=lambda step: _values_read(step) if _picks(step) else ())
        for x in computed_floats(comparison)
    ]
    if len(sides) < 2 or set(sides[0]).isdisjoint(sides[1]):
        return []
    steps = [comparison, *sides[0], *sides[1]]
    # A GPU leaves a comparison of five axes to the CPU.
    if comparison.rank > 4 or any(x in kept or not x.inputs for x in steps):
        return [comparison, *filter(_picks, steps)]
    return []


def _values_read(node: Node) -> tuple[Node, ...]:
    return node.inputs if isinstance(node.op, ops.Pick) else tuple(computed_floats(node))


def _picks(node: Node) -> bool:
    op = node.op.core
    if isinstance(op, ops.Pick):
        return _picks(node.inputs[0])
    if isinstance(op, ops.TopK | ops.MaxWithIndices | ops.Clip):
        return True
    return op.moves_data or op.has("never_rounds") or op.name in _EXTREMES
