"""What a function needs because some of its ports are states."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from poolbuild.ir import causes, compose, ops
from poolbuild.ir.graph import Graph, Port, between_layers, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.program import State
from poolbuild.passes.precision.structure import computed_floats

# A sum that shrinks by less at each call has more terms than half precision can add up.
_SLOW_DECAY = 0.98
_WRITTEN = "written"


def _pairs(graph: Graph, states: Sequence[State]) -> list[tuple[Port, Port]]:
    """The two ports of each state that the function both takes and gives."""
    taken, given = ({port.name: port for port in side} for side in (graph.inputs, graph.outputs))
    return [(taken[old], given[new]) for old, new in states if old in taken and new in given]


def with_running_sums_marked(graph: Graph, states: Sequence[State]) -> Graph:
    """A state that is only added to would stall in half precision, after enough calls."""
    marked: set[Node] = set()
    for old, new in _pairs(graph, states):
        reached = {old.node}
        for node in walk([new.node], sources=_terms_of):
            if not reached.isdisjoint(_terms_of(node)):
                reached.add(node)
        if any(node.op.name in ("add", "sub") for node in reached):
            marked |= reached - {old.node}

    def rule(node: Node, original: Node) -> Node | None:
        if original not in marked or node.origin.precise:
            return None
        return node.with_origin(node.origin._replace(precise=causes.RUNNING_SUM))

    return graph.rewritten(rule) if marked else graph


def _terms_of(node: Node) -> tuple[Node, ...]:
    """The floats that go into it all but undiminished."""
    floats = tuple(computed_floats(node))
    if node.op.name == "mul" and len(floats) == 1:
        (factor,) = (x for x in node.inputs if x.is_constant)
        return floats if np.abs(factor.value).max(initial=0) > _SLOW_DECAY else ()
    passes_on = node.op.moves_data or node.op.name in ("add", "sub", "where")
    return floats if passes_on and node.kind == "float" else ()


def is_updated_in_place(graph: Graph, old: Node, new: Node) -> bool:
    return isinstance(new.op, ops.WriteSlice) and new.inputs[0] is old and graph.uses[old] == 1


def safe_in_one_buffer(graph: Graph, states: Sequence[State]) -> Graph:
    """Lets an app give one buffer as a state's input and output, whatever order the ops run in.

    Before: y = f(old);  new = g(old)                    where new may be written before f reads
    After:  copy = crop(pad(old));  y = f(copy);  new = g(copy)
    """
    copies = {
        old.node: (old, _first_cells(_padded(old.node), old.node))
        for old, new in _pairs(graph, states)
        if not is_updated_in_place(graph, old.node, new.node)
    }
    if not copies:
        return graph
    graph = graph.with_inputs(copies)
    outputs = {port.name: port for port in graph.outputs}
    for old, new in _pairs(graph, states):
        if old.node in copies and old.node in graph.uses:
            outputs[new.name] = new._replace(node=_after_reading(graph, old.node, new.node))
    return graph.with_ports(graph.inputs, list(outputs.values()))


def _after_reading(graph: Graph, old: Node, new: Node) -> Node:
    """Nothing orders two steps but that one needs the other's values."""
    if old in walk([new], stop=lambda x: isinstance(x.op, ops.SizeOf | ops.Control)):
        return new
    padded = next(x for x in graph.nodes if isinstance(x.op, ops.Pad) and old in walk([x]))
    both = compose.concat([compose.reshape(new, new.shape or (1,)), padded], padded.rank - 1)
    return between_layers(_first_cells(both, new))


def _padded(x: Node) -> Node:
    row = compose.reshape(x, x.shape or (1,))
    return compose.pad_axis(row, row.rank - 1, (0, 1))


def _first_cells(x: Node, like: Node) -> Node:
    cells = compose.narrow(x, x.rank - 1, 0, like.shape[-1] if like.rank else 1)
    return compose.reshape(cells, like.shape)


def with_an_output(graph: Graph, states: Sequence[State]) -> Graph:
    """Core ML runs a function for its outputs, so one that only fills states gives a cell too."""
    if not {state.output for state in states}.issuperset(port.name for port in graph.outputs):
        return graph
    last = graph.outputs[-1]
    cell = compose.crop(last.node, (0,) * last.node.rank, (1,) * last.node.rank)
    port = Port(_WRITTEN, between_layers(compose.reshape(cell, (1,))), last.dtype)
    return graph.with_ports(graph.inputs, [*graph.outputs, port])
