"""Collecting a NeuralNetwork's layers. Its tensors are all floats, and have at least one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir.nodes import BETWEEN_LAYERS, Layer, Node
from poolbuild.ir.tensors import EXACT_IN_FLOAT
from poolbuild.passes.precision import Precision
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.weights import payload


class Network:
    """The layers that have been emitted so far."""

    def __init__(self, namer: Namer, precision: Precision) -> None:
        self.layers: list[dict[str, Any]] = []
        self.emitted: dict[Layer, list[str]] = {}
        self.names: dict[Node, str] = {}
        self.output_names: dict[Node, str] = {}
        # The oldest iOS that has every layer so far. Tensors of any rank came with 13.
        self.ios = 13
        self._namer = namer
        self._precision = precision

    def emit(self, node: Node, kind: str, inputs: Sequence[Node | str], /, **params: Any) -> None:
        """The layer that gives the node's value."""
        self.names[node] = self.output_names.get(node) or self._namer.for_node(node)
        self._add(node, kind, inputs, self.names[node], params)

    def step(self, node: Node, kind: str, inputs: Sequence[Node | str], /, **params: Any) -> str:
        """A layer on the way to the node's value."""
        name = self._namer.fresh(f"{wish_of(node)}_{kind}")
        self._add(node, kind, inputs, name, params)
        return name

    def _add(
        self, node: Node, kind: str, inputs: Sequence[Node | str], name: str, params: dict[str, Any]
    ) -> None:
        sources = [source if isinstance(source, str) else self.blob(source) for source in inputs]
        self.layers.append({"name": name, "input": sources, "output": [name], kind: params})
        self.emitted.setdefault(node.layer or BETWEEN_LAYERS, []).append(kind)

    def blob(self, node: Node) -> str:
        if node not in self.names:
            if node.kind == "int" and np.abs(node.value).max(initial=0) >= EXACT_IN_FLOAT:
                raise UnsupportedError(
                    f"mlmodel holds integers as floats, and one here is over {EXACT_IN_FLOAT:,}",
                    "choose the mlpackage target",
                )
            data = {"floatValue": payload(node.weights, "float32")}
            self.emit(node, "loadConstantND", [], shape=node.shape or (1,), data=data)
        return self.names[node]

    def weights(self, user: Node, position: int) -> dict[str, Any] | None:
        """A WeightParams of one of the node's inputs, if it has that input."""
        if position >= len(user.inputs):
            return None
        if user in self._precision.half:
            return {"float16Value": payload(user.inputs[position].weights, "float16")}
        return {"floatValue": payload(user.inputs[position].weights, "float32")}

    def copy(self, source: str, name: str) -> None:
        identity = {"linear": {"alpha": 1.0}}
        self.layers.append(
            {"name": name, "input": [source], "output": [name], "activation": identity}
        )
