"""Collecting an ONNX graph's nodes and initializers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np

from poolbuild.encoding.chunks import Payload
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Layer, Node, constant
from poolbuild.ir.ops import Quantized
from poolbuild.ir.ops.tuples import Pick
from poolbuild.ir.tensors import Array, view_of
from poolbuild.passes.quantize.roles import quantized_table
from poolbuild.writers.base import Lowered
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.op_table import OpTable
from poolbuild.writers.skeleton import Builder
from poolbuild.writers.weights import levels_payload, payload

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
    "uint4": 21,
    "int4": 22,
}
OPSET = 19
# The first that has 4-bit tensors, and scales for blocks.
OPSET_OF_BLOCKS = 21
# The first that has TensorScatter.
OPSET_OF_CACHES = 24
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


class OnnxBuilder(Builder[str]):
    """The nodes of one graph, and the name of each tensor."""

    def __init__(self, table: OpTable[Self], lowered: Lowered, namer: Namer) -> None:
        super().__init__(table, lowered, namer)
        graph = lowered.program.first
        self.start_block()
        self._main_nodes = self.nodes
        self.initializers: list[dict[str, Any]] = []
        self.picks = {
            (node.inputs[0], node.op.index): node
            for node in graph.nodes
            if isinstance(node.op, Pick)
        }
        self._graph = graph
        self._node_namer = Namer()
        self._stored: dict[object, str] = {}
        # Those that its nodes need.
        self.opsets = {OPSET}
        # For the indices of a max pool, their positions within each plane.
        self.within_planes: dict[Node, str] = {}
        # The levels of the tables that are looked up, which a layer may share.
        self.tables = {view_of(x.array) for x in map(quantized_table, graph.nodes) if x}

    def start_block(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        # For each tensor that is quantised as the model runs: its levels, scale and zero point.
        self.dynamic_levels: dict[Node, list[str]] = {}

    def pick(self, node: Node, index: int) -> None:
        """It needs no op: `emit_tuple` has given its name to an output of the op before."""

    def name(self, node: Node) -> str:
        self.tensors[node] = self.output_names.get(node) or self.namer.for_node(node)
        return self.tensors[node]

    def emit(self, node: Node, op_type: str, *inputs: Source, **attributes: Any) -> None:
        """The op that gives the node's value."""
        self._add(node, op_type, inputs, self.name(node), attributes)

    def emit_tuple(self, node: Node, op_type: str, *inputs: Source, **attributes: Any) -> None:
        """An op with several outputs. Each takes the name of the node that picks it, if any."""
        picks = (self.picks.get((node, index)) for index in range(len(node.type.parts)))
        first, *others = (self.name(x) if x else self.namer.fresh("unused") for x in picks)
        self._add(node, op_type, inputs, first, attributes)
        self.nodes[-1]["output"] += others

    def is_read_only_by(self, node: Node, is_such: Callable[[Node], bool]) -> bool:
        """False for an output of the model."""
        return sum(map(is_such, self._graph.users[node])) == self._graph.uses[node]

    def fresh(self, wish: str) -> str:
        return self.namer.fresh(wish)

    def steps(self, node: Node, op_type: str, *inputs: Source, **attributes: Any) -> list[str]:
        """An op with an output for each element of the node's tuple, on the way to that element."""
        first = self.step(node, op_type, *inputs, **attributes)
        others = [self.fresh(first) for _ in node.type.parts[1:]]
        self.nodes[-1]["output"] += others
        return [first, *others]

    def step(self, node: Node, op_type: str, *inputs: Source, **attributes: Any) -> str:
        """An op on the way to the node's value."""
        name = self.namer.fresh(f"{wish_of(node)}_{op_type}")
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
        self.plain(op_type, names, output, node.layer, **attributes)

    def plain(
        self,
        op_type: str,
        inputs: list[str],
        output: str,
        layer: Layer | None = None,
        /,
        **attributes: Any,
    ) -> None:
        self.count(op_type, layer)
        self.nodes.append(
            {
                "op_type": op_type,
                "name": self._node_namer.fresh((layer and layer.name) or output),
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
            return self.tensors[node]
        if node.quantized:
            if node not in self._stored:
                self._stored[node] = self.dequantized(node.quantized, user)
            return self._stored[node]
        is_large = node.kind == "float" and node.weights.array.size >= _SMALLEST_HALVED
        halved = is_large and user in self.precision.half
        if (node, halved) not in self._stored:
            self._stored[node, halved] = self._initializer(
                node, f"{wish_of(user)}_constant", halved
            )
        return self._stored[node, halved]

    def _initializer(self, node: Node, wish: str, halved: bool) -> str:
        dtype = "float16" if halved else node.dtype
        name = self._add_initializer(
            wish, node.weights.array.shape, dtype, payload(node.weights, dtype)
        )
        return self.constant_step("Cast", [name], to=ELEMENT_CODES["float32"]) if halved else name

    def _add_initializer(self, wish: str, shape: tuple[int, ...], dtype: str, data: Payload) -> str:
        def store() -> str:
            name, code = self.namer.fresh(wish), ELEMENT_CODES[dtype]
            self.initializers.append(
                {"name": name, "dims": shape, "data_type": code, "raw_data": data}
            )
            return name

        return self.payloads.once(data, (shape, dtype), store)

    def constant_step(self, op_type: str, inputs: list[str], **attributes: Any) -> str:
        """An op on initializers. Like them it is in the main graph, where any block can read it."""
        name = self.namer.fresh(f"{inputs[0]}_{'fp32' if op_type == 'Cast' else op_type}")
        self.plain(op_type, inputs, name, **attributes)
        self._main_nodes.append(self.nodes.pop())
        return name

    def levels(self, values: Quantized, user: Node, bits: int = 8) -> str:
        """An initializer of the levels alone."""
        dtype = values.array.dtype.name.replace("8", str(bits))
        data, wish = levels_payload(values, bits), f"{wish_of(user)}_levels"
        return self._add_initializer(wish, values.array.shape, dtype, data)

    def dequantized(self, values: Quantized, user: Node) -> str:
        values, shape, attributes = linear_form(values)
        if "block_size" in attributes or values.bits == 4:
            self.opsets.add(OPSET_OF_BLOCKS)
        zero_points = replace(values, array=values.zero_point.reshape(shape))
        inputs = [
            self.levels(values, user, values.bits),
            self.exact(values.scale.reshape(shape), user),
        ]
        # onnxruntime's integer kernels need a zero point. Those for blocks are faster without.
        if values.zero_point.any() or "block_size" not in attributes:
            inputs.append(self.levels(zero_points, user, values.bits))
        return self.constant_step("DequantizeLinear", inputs, **attributes)

    def exact(self, values: Array, user: Node) -> str:
        """An initializer that is never halved."""
        return self._initializer(constant(values), f"{wish_of(user)}_constant", halved=False)


def linear_form(values: Quantized) -> tuple[Quantized, tuple[int, ...], dict[str, int]]:
    """As DequantizeLinear takes them: the values, the shape of their scales, and its attributes."""
    sizes, full = values.scale.shape, values.array.shape
    varying = [axis for axis, size in enumerate(sizes) if size > 1]
    if not varying:
        return values, (), {}
    if len(varying) == 1 and sizes[varying[0]] == full[varying[0]]:
        return values, (values.scale.size,), {"axis": varying[0]}
    # Blocks lie along one axis, and every place on the others has scales of its own.
    axis = max(varying, key=values.block_shape.__getitem__)
    if values.block_shape[axis] == 1:
        axis = max(range(len(full)), key=values.block_shape.__getitem__)
    shape = (*full[:axis], sizes[axis], *full[axis + 1 :])
    return values.with_scales(shape), shape, {"axis": axis, "block_size": values.block_shape[axis]}


def ints(values: Any) -> Array:
    return np.array(list(values), np.int64)
