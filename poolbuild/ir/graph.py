"""Graphs, and the two things that passes do with them: walk them, and replace nodes."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

from poolbuild.ir import causes
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import BETWEEN_LAYERS, Node, Origin
from poolbuild.ir.ops import Control
from poolbuild.ir.sizes import Shape, Symbol

Sources: TypeAlias = Callable[[Node], tuple[Node, ...]]
_INPUTS: Sources = operator.attrgetter("inputs")


def walk(
    results: Iterable[Node], stop: Callable[[Node], bool] | None = None, sources: Sources = _INPUTS
) -> list[Node]:
    """The nodes that `results` need, each after its inputs, short of those where `stop` holds."""
    order: list[Node] = []
    seen: set[Node] = set()
    # The path to the current node, and for each node on it the sources that are still to visit.
    path: list[Node] = []
    pending = [iter(results)]
    while pending:
        for node in pending[-1]:
            if node not in seen and not (stop and stop(node)):
                seen.add(node)
                path.append(node)
                pending.append(iter(sources(node)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def unclaimed(results: Iterable[Node]) -> list[Node]:
    """The nodes behind `results` that belong to no layer yet: those that were just made."""
    return walk(results, stop=lambda node: node.origin.layer is not None or not node.inputs)


def with_origins(nodes: Iterable[Node], origin_of: Callable[[Node], Origin]) -> dict[Node, Node]:
    """A copy of each node, wired to the other copies. Each must come after its inputs."""
    copies: dict[Node, Node] = {}
    for node in nodes:
        inputs = tuple([copies.get(source, source) for source in node.inputs])
        copies[node] = Node(node.op, inputs, node.type, origin_of(node))
    return copies


def claims(result: Node, origin: Origin) -> dict[Node, Node]:
    """Copies of the nodes just made for `result`: all with the layer, the last with the tensor."""

    def origin_of(node: Node) -> Origin:
        is_stronger = node.origin.precise and origin.precise in ("", *causes.MILD)
        precise = node.origin.precise if is_stronger else origin.precise
        if node is result:
            return origin._replace(precise=precise)
        return Origin(origin.layer, precise=precise)

    return with_origins(unclaimed([result]), origin_of)


def claimed(result: Node, origin: Origin) -> Node:
    return claims(result, origin).get(result, result)


def between_layers(result: Node) -> Node:
    """Claim nodes that serve the whole graph, such as a transpose at a port."""
    return claimed(result, Origin(BETWEEN_LAYERS))


class Port(NamedTuple):
    """An input or output, with the name and the element type that callers see."""

    name: str
    node: Node
    dtype: str = "float32"
    # For an input of pixels: "RGB", "BGR" or "GRAY".
    color: str | None = None
    # For the output that scores classes: their names.
    labels: tuple[str, ...] = ()
    # For a port whose integers are levels of a grid, where its node is the floats they stand for.
    grid: Grid | None = None
    # The scale and the zero point that the source states for a port of integers.
    levels: tuple[float, int] | None = None
    # For an output that the source itself keeps between calls, the input that it feeds.
    feeds: str | None = None


class Graph:
    """Ports, and whatever the outputs need. Dead code is never part of a graph.

    `counts` has, for each size that depends on the data, the integer scalar that computes it. A
    node that has such a size needs that scalar, as if it were one more input.
    """

    def __init__(
        self,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        counts: Mapping[Symbol, Node] | None = None,
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.counts = counts or {}

    def with_ports(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> Graph:
        return Graph(inputs, outputs, self.counts)

    @cached_property
    def sources(self) -> Sources:
        """Gives the nodes that a node needs: its inputs, and the counts behind its sizes."""
        if not self.counts:
            return _INPUTS
        from poolbuild.ir.data_sizes import data_symbols

        @cache
        def with_counts(node: Node) -> tuple[Node, ...]:
            return (*node.inputs, *(self.counts[symbol] for symbol in data_symbols(node)))

        return with_counts

    @cached_property
    def nodes(self) -> list[Node]:
        return walk((port.node for port in self.outputs), sources=self.sources)

    @cached_property
    def has_control_flow(self) -> bool:
        return any(isinstance(node.op, Control) for node in self.nodes)

    @property
    def has_data_sizes(self) -> bool:
        return any(node in self.uses for node in self.counts.values())

    @cached_property
    def uses(self) -> Counter[Node]:
        uses = Counter(source for node in self.nodes for source in self.sources(node))
        uses.update(port.node for port in self.outputs)
        return uses

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                users[source].append(node)
        return users

    @property
    def input_sizes(self) -> Shape:
        """Every axis of every input, in order."""
        return tuple(size for port in self.inputs for size in port.node.shape)

    def rewritten(self, rule: Callable[[Node, Node], Node | None]) -> Graph:
        """A graph in which `rule(node, original)` replaces each node, where it returns one.

        `node` is `original` over inputs that are already rewritten. The nodes that a rule makes
        take over the origin of the one that they replace.
        """

        def replace_node(original: Node, inputs: tuple[Node, ...]) -> Node:
            node = original.with_inputs(inputs)
            replacement = rule(node, original)
            if replacement is None:
                return node
            assert replacement.type == node.type, f"{replacement} can't replace {node}"
            return claimed(replacement, node.origin)

        return self.rebuilt(replace_node)

    def rebuilt(self, build: Callable[[Node, tuple[Node, ...]], Node]) -> Graph:
        """A graph of `build(original, new_inputs)` for each node, whose type may be another."""
        done: dict[Node, Node] = {}
        for original in (*(port.node for port in self.inputs), *self.nodes):
            if original not in done:
                done[original] = build(original, tuple(map(done.__getitem__, original.inputs)))
        if all(map(operator.is_, done, done.values())):
            return self
        return Graph(
            [port._replace(node=done[port.node]) for port in self.inputs],
            [port._replace(node=done[port.node]) for port in self.outputs],
            {symbol: done[node] for symbol, node in self.counts.items() if node in done},
        )

    def with_inputs(self, changes: Mapping[Node, tuple[Port, Node]]) -> Graph:
        """`changes` has, for an old input's node, its new port and what to read in its place."""
        inner = self.rewritten(
            lambda node, _: between_layers(changes[node][1]) if node in changes else None
        )
        inputs = [changes[port.node][0] if port.node in changes else port for port in self.inputs]
        return inner.with_ports(inputs, inner.outputs)
