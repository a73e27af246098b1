"""Collecting a NeuralNetwork's layers. Its tensors are all floats, and have at least one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir.nodes import BETWEEN_LAYERS, Node
from poolbuild.ir.tensors import EXACT_IN_FLOAT
from poolbuild.writers.base import Lowered
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.op_table import OpTable
from poolbuild.writers.skeleton import Builder
from poolbuild.writers.weights import payload


class NetworkBuilder(Builder[str]):
    """The layers that have been emitted so far."""

    def __init__(self, table: OpTable[Self], lowered: Lowered, namer: Namer) -> None:
        super().__init__(table, lowered, namer)
        self.layers: list[dict[str, Any]] = []
        # The oldest iOS that has every layer so far. Tensors of any rank came with 13.
        self.ios = 13

    def emit(self, node: Node, kind: str, inputs: Sequence[Node | str], /, **params: Any) -> None:
        """The layer that gives the node's value."""
        self.tensors[node] = self.output_names.get(node) or self.namer.for_node(node)
        self._add(node, kind, inputs, self.tensors[node], params)

    def step(self, node: Node, kind: str, inputs: Sequence[Node | str], /, **params: Any) -> str:
        """A layer on the way to the node's value."""
        name = self.namer.fresh(f"{wish_of(node)}_{kind}")
        self._add(node, kind, inputs, name, params)
        return name

    def _add(
        self, node: Node, kind: str, inputs: Sequence[Node | str], name: str, params: dict[str, Any]
    ) -> None:
        sources = [source if isinstance(source, str) else self.blob(source) for source in inputs]
        self.layers.append({"name": name, "input": sources, "output": [name], kind: params})
        if not node.is_constant:
            self.count(kind, node.layer or BETWEEN_LAYERS)

    def blob(self, node: Node) -> str:
        if node not in self.tensors:
            if node.kind == "int" and np.abs(node.value).max(initial=0) >= EXACT_IN_FLOAT:
                raise UnsupportedError(
                    f"mlmodel holds integers as floats, and one here is over {EXACT_IN_FLOAT:,}",
                    "choose the mlpackage target",
                )
            data = {"floatValue": payload(node.weights, "float32")}
            self.emit(node, "loadConstantND", [], shape=node.shape or (1,), data=data)
        return self.tensors[node]

    def weights(self, user: Node, position: int) -> dict[str, Any] | None:
        """A WeightParams of one of the node's inputs, if it has that input."""
        if position >= len(user.inputs):
            return None
        if user in self.precision.half:
            return {"float16Value": payload(user.inputs[position].weights, "float16")}
        return {"floatValue": payload(user.inputs[position].weights, "float32")}

    def copy(self, source: str, name: str) -> None:
        self.count("activation")
        identity = {"linear": {"alpha": 1.0}}
        self.layers.append(
            {"name": name, "input": [source], "output": [name], "activation": identity}
        )
