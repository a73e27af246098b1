"""Collecting an ONNX graph's nodes and initializers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from poolbuild.ir.blocks import Block
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node, constant
from poolbuild.ir.ops.tuples import Pick
from poolbuild.ir.tensors import Array
from poolbuild.passes.precision import Precision
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.weights import payload

ELEMENT_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
}
_SMALLEST_HALVED = 16

# A node, the name of a tensor, or the value of an initializer. None leaves an input out.
Source: TypeAlias = "Node | str | Array | None"


def _attribute(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"name": name, "type": "GRAPH", "g": value}
    if isinstance(value, list | tuple):
        return {"name": name, "type": "INTS", "ints": value}
    if isinstance(value, str):
        return {"name": name, "type": "STRING", "s": value.encode()}
    if isinstance(value, float):
        return {"name": name, "type": "FLOAT", "f": value}
    return {"name": name, "type": "INT", "i": int(value)}


class GraphBuilder:
    def __init__(self, graph: Graph, namer: Namer, precision: Precision) -> None:
        self.nodes: list[dict[str, Any]] = []
        self._main_nodes = self.nodes
        # The blocks of the branches and loops among the nodes that are being emitted.
        self.inner: dict[Node, tuple[Block, ...]] = {}
        self.initializers: list[dict[str, Any]] = []
        self.emitted: dict[Layer, list[str]] = {}
        self.names: dict[Node, str] = {}
        # The node whose tensor is a model output as it stands, and the name that it must take.
        self.output_names: dict[Node, str] = {}
        self.picks = {
            (node.inputs[0], node.op.index): node
            for node in graph.nodes
            if isinstance(node.op, Pick)
        }
        self._namer = namer
        self._node_namer = Namer()
        self._precision = precision
        self._stored: dict[tuple[Node, bool], str] = {}

    def name(self, node: Node) -> str:
        self.names[node] = self.output_names.get(node) or self._namer.for_node(node)
        return self.names[node]

    def emit(self, node: Node, op_type: str, *inputs: Source, **attributes: Any) -> None:
        """The op that gives the node's value."""
        self._add(node, op_type, inputs, self.name(node), attributes)

    def emit_tuple(self, node: Node, op_type: str, *inputs: Source, **attributes: Any) -> None:
        """An op with several outputs. Each takes the name of the node that picks it, if any."""
        picks = (self.picks.get((node, index)) for index in range(len(node.type.parts)))
        first, *others = (self.name(x) if x else self._namer.fresh("unused") for x in picks)
        self._add(node, op_type, inputs, first, attributes)
        self.nodes[-1]["output"] += others

    def fresh(self, wish: str) -> str:
        return self._namer.fresh(wish)

    @contextmanager
    def nested(self) -> Iterator[list[dict[str, Any]]]:
        """Collects the nodes of a subgraph. The names made within it end with it."""
        outer = self.nodes, self.names, self.inner
        self.nodes, self.names = [], dict(self.names)
        yield self.nodes
        self.nodes, self.names, self.inner = outer

    def steps(self, node: Node, op_type: str, *inputs: Source, **attributes: Any) -> list[str]:
        """An op with an output for each element of the node's tuple, on the way to that element."""
        first = self.step(node, op_type, *inputs, **attributes)
        others = [self.fresh(first) for _ in node.type.parts[1:]]
        self.nodes[-1]["output"] += others
        return [first, *others]

    def step(self, node: Node, op_type: str, *inputs: Source, **attributes: Any) -> str:
        """An op on the way to the node's value."""
        name = self._namer.fresh(f"{wish_of(node)}_{op_type}")
        self._add(node, op_type, inputs, name, attributes)
        return name

    def _add(
        self,
        node: Node,
        op_type: str,
        inputs: tuple[Source, ...],
        output: str,
        attributes: dict[str, Any],
    ) -> None:
        names = [self.tensor(source, node) for source in inputs]
        self.plain(op_type, names, output, node.layer.name if node.layer else "", **attributes)
        if node.layer:
            self.emitted.setdefault(node.layer, []).append(op_type)

    def plain(
        self, op_type: str, inputs: list[str], output: str, label: str = "", /, **attributes: Any
    ) -> None:
        self.nodes.append(
            {
                "op_type": op_type,
                "name": self._node_namer.fresh(label or output),
                "input": inputs,
                "output": [output],
                "attribute": [_attribute(*item) for item in sorted(attributes.items())],
            }
        )

    def tensor(self, source: Source, user: Node) -> str:
        if source is None or isinstance(source, str):
            return source or ""
        node = source if isinstance(source, Node) else constant(source)
        if not node.is_constant:
            return self.names[node]
        is_large = node.kind == "float" and node.weights.array.size >= _SMALLEST_HALVED
        halved = is_large and user in self._precision.half
        if (node, halved) not in self._stored:
            self._stored[node, halved] = self._initializer(
                node, f"{wish_of(user)}_constant", halved
            )
        return self._stored[node, halved]

    def _initializer(self, node: Node, wish: str, halved: bool) -> str:
        name, dtype = self._namer.fresh(wish), "float16" if halved else node.dtype
        data = payload(node.weights, dtype)
        self.initializers.append(
            {"name": name, "dims": node.shape, "data_type": ELEMENT_CODES[dtype], "raw_data": data}
        )
        if not halved:
            return name
        widened = self._namer.fresh(f"{name}_fp32")
        self.plain("Cast", [name], widened, to=ELEMENT_CODES["float32"])
        # Like the initializer, it belongs to the main graph, where every block can read it.
        self._main_nodes.append(self.nodes.pop())
        return widened


def ints(values: Any) -> Array:
    return np.array(list(values), np.int64)
