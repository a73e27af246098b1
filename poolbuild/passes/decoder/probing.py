"""Running parts of a decoder at chosen lengths, with the masks and positions of plain decoding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from poolbuild.ir.data_sizes import symbols_of
from poolbuild.ir.decoder_inputs import DecoderInputs
from poolbuild.ir.graph import Graph, Port, walk
from poolbuild.ir.nodes import Node, placeholder
from poolbuild.ir.running import correctly_rounded, run_graph
from poolbuild.ir.sizes import fixed_shape, shape_at
from poolbuild.ir.specialising import specialised
from poolbuild.ir.tensors import Array


class Prober:
    """A decoder's graph, with its nodes sorted by what they depend on."""

    def __init__(self, graph: Graph, inputs: DecoderInputs) -> None:
        self.graph, self.inputs = graph, inputs
        self._counting = [p for p in graph.inputs if p.name in inputs.masks + inputs.positions]
        # Those that depend on tokens, caches or other data, and the rest that depend on the place.
        self.from_data = {p.node for p in graph.inputs if p not in self._counting}
        self.from_place = {port.node for port in self._counting}
        for node in graph.nodes:
            if not self.from_data.isdisjoint(node.inputs):
                self.from_data.add(node)
            elif node not in self.from_data and (
                not self.from_place.isdisjoint(node.inputs) or inputs.past in symbols_of(node)
            ):
                self.from_place.add(node)

    def shape(self, node: Node, past: int, new: int) -> tuple[int, ...]:
        return fixed_shape(shape_at(node.shape, self.inputs.at(past, new)))

    def counting_feeds(self, past: int, new: int) -> dict[str, Array]:
        """The masks and the positions."""
        return {
            port.name: np.ones(self.shape(port.node, past, new))
            if port.name in self.inputs.masks
            else past + np.arange(new).reshape(self.shape(port.node, past, new))
            for port in self._counting
        }

    def values(
        self, nodes: Sequence[Node], past: int, new: int, given: Mapping[Node, Array] | None = None
    ) -> list[Array]:
        """They may depend on the place, and on the nodes that are `given`."""
        given = given or {}
        feeds = self.counting_feeds(past, new)
        stand_ins = {node: placeholder(node.shape, node.dtype) for node in given}
        ports = [Port(f"\0{at}", stand_ins[node]) for at, node in enumerate(given)]
        feeds |= {port.name: value for port, value in zip(ports, given.values(), strict=True)}
        copies = dict(stand_ins)
        for node in walk(nodes, given.__contains__):
            copies[node] = node.with_inputs(tuple(copies[x] for x in node.inputs))
        outputs = [Port(str(at), copies[node]) for at, node in enumerate(nodes)]
        part = self.graph.with_ports([*self._counting, *ports], outputs)
        part = specialised(part, self.inputs.at(past, new))
        return list(run_graph(part, feeds, correctly_rounded).values())
