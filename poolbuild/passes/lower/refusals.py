"""What a target lacks, collected so that one error can name every layer."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from poolbuild.errors import UnsupportedError, listing
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node
from poolbuild.passes.lower.capabilities import Capabilities

CUT = "change those layers, cut the model before them with outputs, or choose another target"
FLEXIBLE_INPUTS = "flexible input sizes"


class TargetLacksError(UnsupportedError):
    """Lists all that a target can't express in a model, and not only the first."""

    def __init__(
        self, target: str, lacks: list[str], remedy: str, layers: Collection[Layer] = ()
    ) -> None:
        super().__init__("\n  ".join([f"the target {target} can't hold:", *lacks]), remedy)
        self.target, self.lacks, self.layers = target, lacks, layers


class Refusals:
    """For each cause, the layers that it holds for."""

    def __init__(self, target: Capabilities) -> None:
        self._target = target
        self._layers: dict[str, dict[str, None]] = {}
        self._remedies: dict[str, None] = {}
        self._refused: set[Layer] = set()

    def add(self, node: Node, cause: str, remedy: str = CUT) -> None:
        what = f"{node.layer.type} ({cause})" if node.layer else cause
        name = node.layer.name if node.layer else node.origin.tensor or ""
        self._layers.setdefault(what, {})[name] = None
        self._remedies[remedy] = None
        self._refused.update(filter(None, [node.layer]))

    def check_shapes(self, nodes: Iterable[Node]) -> None:
        limit = self._target.max_rank
        for node in nodes:
            if node.rank > limit:
                self.add(node, f"a tensor of rank {node.rank}, above its limit of {limit}")
            elif 0 in node.shape:
                self.add(node, "an empty tensor")

    def raise_any(self, graph: Graph) -> None:
        self.check_shapes(port.node for port in (*graph.inputs, *graph.outputs))
        if self._layers:
            lacks = [f"{what}: {listing(names, most=50)}" for what, names in self._layers.items()]
            raise TargetLacksError(
                self._target.target, lacks, "\n".join(self._remedies), self._refused
            )
