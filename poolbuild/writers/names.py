"""Unique names within an artifact."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from poolbuild.ir.nodes import Node
from poolbuild.ir.program import Program


class PortNames(NamedTuple):
    """From the program's names to the artifact's own."""

    inputs: dict[str, str]
    outputs: dict[str, str]


class Namer:
    """Gives out names that the format allows, and never the same one twice."""

    def __init__(self, legal: Callable[[str], str] = str) -> None:
        self._legal = legal
        # Each name in use, with the number of times that it has been asked for.
        self._asked: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        name = base = self._legal(wish)
        while name in self._asked:
            self._asked[base] += 1
            name = f"{base}_{self._asked[base]}"
        self._asked[name] = 1
        return name

    def for_node(self, node: Node) -> str:
        return self.fresh(wish_of(node))

    def for_ports(self, program: Program) -> PortNames:
        """Names that are legal already are given out first, so that none of them changes."""
        graphs = program.functions.values()
        inputs = list(dict.fromkeys(port.name for graph in graphs for port in graph.inputs))
        wishes = inputs + list(dict.fromkeys(p.name for graph in graphs for p in graph.outputs))
        order = sorted(range(len(wishes)), key=lambda i: self._legal(wishes[i]) != wishes[i])
        names = {index: self.fresh(wishes[index]) for index in order}
        pairs = [(wish, names[index]) for index, wish in enumerate(wishes)]
        return PortNames(dict(pairs[: len(inputs)]), dict(pairs[len(inputs) :]))


def wish_of(node: Node) -> str:
    prefix = f"{node.layer.name}_" if node.layer and node.layer.name else ""
    return node.origin.tensor or prefix + node.op.name
