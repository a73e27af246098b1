"""Unique names within an artifact."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node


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

    def for_ports(self, graph: Graph) -> tuple[dict[str, str], dict[str, str]]:
        """The names of the inputs and of the outputs. One that is legal already never changes."""
        wishes: Sequence[str] = [port.name for port in (*graph.inputs, *graph.outputs)]
        order = sorted(range(len(wishes)), key=lambda i: self._legal(wishes[i]) != wishes[i])
        names = {index: self.fresh(wishes[index]) for index in order}
        pairs = [(wish, names[index]) for index, wish in enumerate(wishes)]
        return dict(pairs[: len(graph.inputs)]), dict(pairs[len(graph.inputs) :])


def wish_of(node: Node) -> str:
    prefix = f"{node.layer.name}_" if node.layer and node.layer.name else ""
    return node.origin.tensor or prefix + node.op.name
