"""Which states a format keeps by itself, in what type, and why the others stay ports."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from poolbuild.errors import listing
from poolbuild.ir import causes
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import is_flexible
from poolbuild.writers.base import Draft, Lowered, OwnState
from poolbuild.writers.names import PortNames


class OwnStates(NamedTuple):
    """A program's states in a format that has states of its own."""

    # By the names of both of a state's ports.
    by_input: Mapping[str, OwnState]
    by_output: Mapping[str, OwnState]
    # By the input of each state that stays a pair of ports.
    objections: Mapping[str, str]

    def named(self, names: PortNames) -> PortNames:
        """A state has the name of its input on both sides."""
        shared = {output: names.inputs[state.input] for output, state in self.by_output.items()}
        return names._replace(outputs=names.outputs | shared)

    def ports_of(self, graph: Graph) -> tuple[list[Port], list[Port]]:
        """The function's other inputs and outputs."""
        return (
            [port for port in graph.inputs if port.name not in self.by_input],
            [port for port in graph.outputs if port.name not in self.by_output],
        )

    def used_by(self, graph: Graph) -> list[OwnState]:
        return list(dict.fromkeys([*self.read_by(graph), *self.written_by(graph)]))

    def read_by(self, graph: Graph) -> dict[OwnState, Node]:
        return {self.by_input[x.name]: x.node for x in graph.inputs if x.name in self.by_input}

    def written_by(self, graph: Graph) -> dict[OwnState, Node]:
        return {self.by_output[x.name]: x.node for x in graph.outputs if x.name in self.by_output}

    def noted_in(self, draft: Draft) -> Draft:
        by_cause: dict[str, list[str]] = {}
        for name, cause in self.objections.items():
            by_cause.setdefault(cause, []).append(name)
        notes = [
            f"the app must feed back {listing(names)} itself: {cause}"
            for cause, names in by_cause.items()
        ]
        return draft._replace(
            own_states=self.by_input,
            why_ports=self.objections,
            warnings=[*draft.warnings, *notes],
        )


NO_STATES = OwnStates({}, {}, {})


def own_states(
    lowered: Lowered, objection: Callable[[Port, str | None], str | None] = lambda *_: None
) -> OwnStates:
    """`objection` gets a state's port and, if half precision can't hold it, the cause."""
    by_input, by_output, objections = {}, {}, {}
    for state in lowered.program.states:
        given = lowered.program.ports_that_give(state)
        port, why_wide = given[0], _why_wide(lowered, given)
        if is_flexible(port.node.shape):
            objections[state.input] = "a state must have one size"
        elif cause := objection(port, why_wide):
            objections[state.input] = cause
        else:
            own = OwnState(state.input, port.dtype if why_wide else "float16", port.node.shape)
            by_input[state.input] = by_output[state.output] = own
    return OwnStates(by_input, by_output, objections)


def _why_wide(lowered: Lowered, given: Sequence[Port]) -> str | None:
    if given[0].node.kind != "float":
        return "it holds no floats"
    return next(filter(None, (_why_in_fp32(lowered, port.node) for port in given)), None)


def _why_in_fp32(lowered: Lowered, node: Node) -> str | None:
    if node in lowered.precision.half:
        return None
    cause = lowered.precision.exact.get(node, "the precision is fp32")
    # A long sum needs fp32 only on its way. Its result can be rounded once.
    return None if cause == causes.SUMS else cause
