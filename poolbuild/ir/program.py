"""A program: what one artifact holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph, Port

MAIN = "main"
# The function that every decoder has.
DECODE = "decode"


class State(NamedTuple):
    """An input that takes, at each call, what an output gave at the call before."""

    input: str
    output: str


class Program(NamedTuple):
    """Named functions, and the states that they share. An app calls the first if it names none.

    Functions share a constant by reading the same values, which every writer then stores once. A
    port's name means the same in all of them.
    """

    functions: Mapping[str, Graph]
    states: tuple[State, ...] = ()

    @classmethod
    def of(cls, graph: Graph, states: tuple[State, ...] = ()) -> Program:
        return cls({MAIN: graph}, states)

    @property
    def first(self) -> Graph:
        return next(iter(self.functions.values()))

    @property
    def has_several_blocks(self) -> bool:
        return len(self.functions) > 1 or self.first.has_control_flow

    def mapped(self, change: Callable[[Graph], Graph]) -> Program:
        """With each function changed. It is this very program if none was."""
        changed = {name: change(graph) for name, graph in self.functions.items()}
        return self if changed == self.functions else self._replace(functions=changed)

    def renamed(self, new: Mapping[str, str]) -> Program:
        """With other names for some of its ports."""

        def with_names(graph: Graph) -> Graph:
            sides = graph.inputs, graph.outputs
            return graph.with_ports(
                *([port._replace(name=new.get(port.name, port.name)) for port in x] for x in sides)
            )

        states = (State(*(new.get(name, name) for name in state)) for state in self.states)
        return Program(self.mapped(with_names).functions, tuple(states))

    def ports_that_give(self, state: State) -> list[Port]:
        graphs = self.functions.values()
        return [port for graph in graphs for port in graph.outputs if port.name == state.output]

    def check_states(self) -> None:
        """Each function may read a state, or give it, or both. All must agree on its type."""
        for state in self.states:
            graphs = self.functions.values()
            taken = [p for graph in graphs for p in graph.inputs if p.name == state.input]
            given = self.ports_that_give(state)
            if not (taken and given) or len({(p.node.shape, p.dtype) for p in taken + given}) > 1:
                kinds = dict.fromkeys(f"{p.dtype} {list(p.node.shape)}" for p in given + taken)
                raise ModelError(
                    f"the output {state.output!r} can't feed the input {state.input!r}: "
                    f"they are {' and '.join(kinds)}{', with unrelated sizes' * (len(kinds) < 2)}",
                    "pair ports of one shape and type, or set their sizes in input-shapes; "
                    "for a cache that grows, use the setting decoder",
                )
