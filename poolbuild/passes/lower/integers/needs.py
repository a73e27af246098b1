"""Which int64 tensors need more than 32 bits.

A sum or a product that wraps around still has the right low bits, and an index that the source
doesn't fail on has no others. So only a tensor that can be large, and that is then compared,
divided or cast to a float, needs them all. So do the large tensors that it is made from.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.intervals import INT32
from poolbuild.ir.nodes import Node
from poolbuild.ir.ranges import Ranges


def values_of(node: Node) -> tuple[Node, ...]:
    return node.inputs[node.op.value_inputs]


def needs_every_bit(node: Node) -> bool:
    """Of its values, even for the low bits of its result."""
    op = node.op
    if isinstance(op, ops.Cast):
        # A float that is too large for an integer doesn't wrap around.
        (x,) = node.inputs
        return node.kind != "int" or (isinstance(x.op, ops.Cast) and x.inputs[0].kind == "float")
    if isinstance(op, ops.Scatter):
        return op.mode in ("max", "min")
    return not (op.moves_data or op.has("keeps_low_bits") or isinstance(op, ops.Pick))


def steps_of_indices(graph: Graph) -> set[Node]:
    """Those by which a gather or a scatter works out its own places from the indices given."""
    steps: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Gather | ops.Scatter) and not node.inputs[1].is_constant:
            steps.update(walk(node.inputs[1:2], lambda x: x.layer != node.layer))  # noqa: B023
    return steps


def sign_tests_of_indices(graph: Graph) -> set[Node]:
    """Those by which a layer counts its negative indices from the end."""
    return {x for x in steps_of_indices(graph) if x.op.name == "less" and x.inputs[1].is_constant}


def inputs_in_arithmetic(graph: Graph) -> list[Node]:
    """A port's own cast to 32 bits may saturate, which does for an index and for nothing else."""
    own = steps_of_indices(graph)
    steps = (x for x in graph.nodes if x.kind == "int" and not x.op.moves_data and x not in own)
    read = walk([x for step in steps for x in values_of(step)], sources=_moved)
    return [x for x in read if isinstance(x.op, ops.Input)]


def _moved(node: Node) -> tuple[Node, ...]:
    return values_of(node) if node.op.moves_data else ()


def long_nodes(graph: Graph, ranges: Ranges, wanted: Sequence[Node]) -> set[Node]:
    """`wanted` are needed whole, whatever reads them."""
    pending, harmless = list(wanted), sign_tests_of_indices(graph)
    # A result of a branch or a loop has one type with all that it may stand for.
    passed: dict[Node, tuple[Node, ...]] = {}
    for node in graph.nodes:
        if needs_every_bit(node) and node not in harmless:
            pending += values_of(node)
        for ends, sources in passages(graph, node):
            passed |= dict.fromkeys(ends, (*ends, *sources))
    long: set[Node] = set()
    for node in pending:
        if node.dtype == "int64" and node not in long and not ranges[node].is_within(INT32):
            long.add(node)
            pending += passed.get(node) or values_of(node)
    return long


def passages(graph: Graph, node: Node) -> Iterator[tuple[list[Node], list[Node]]]:
    """For each result of a branch or a loop: the nodes that receive it, and those that give it."""
    if not isinstance(node.op, ops.Control):
        return
    givers: list[Sequence[Node]]
    states: Sequence[Node] = ()
    if isinstance(node.op, ops.If):
        givers = list(zip(*node.op.branches(node.inputs), strict=True))
    else:
        assert isinstance(node.op, ops.Loop)
        parts = node.op.parts(node.inputs)
        givers = [*zip(parts.initial, parts.updated, strict=True), *zip(parts.rows)]
        states = parts.states
    for index, given in enumerate(givers):
        picks = [x for x in graph.users[node] if x.op == ops.Pick(index)]
        yield [*picks, *states[index : index + 1]], list(given)
