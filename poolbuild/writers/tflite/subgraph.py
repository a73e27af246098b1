"""The tensors, buffers and operators of a model, as emitters add them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from poolbuild.encoding.chunks import Chunk
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.graph import BETWEEN_LAYERS, Layer, Node
from poolbuild.ir.ops import Constant
from poolbuild.ir.sizes import Shape, fixed_shape
from poolbuild.ir.tensors import Array, Kind
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.tflite import schema
from poolbuild.writers.weights import payload

# Few kernels of either runtime take int64.
DTYPES: dict[Kind, str] = {"float": "float32", "int": "int32", "bool": "bool"}
# Larger codes don't fit the schema's original field, which then holds this.
_LARGEST_OLD_CODE = 127


class Subgraph:
    """A tensor is its index. Emitters work on one node at a time, which `begin` names."""

    def __init__(self, namer: Namer, scalar_shape: Shape) -> None:
        self._scalar_shape = scalar_shape
        self._namer = namer
        self.tensors: list[Table] = []
        self.names: list[str] = []
        # Buffer 0 stays empty: it stands for "computed at run time".
        self.buffers: list[Table] = [schema.Buffer()]
        self.operators: list[Table] = []
        self.emitted: dict[Layer, list[str]] = {}
        self.of_node: dict[Node, int] = {}
        # What is known of a node before it is emitted: a port's name, a fused activation, and
        # the precision of its weights where that isn't fp32.
        self.port_names: dict[Node, str] = {}
        self.activations: dict[Node, int] = {}
        self.precisions: dict[Node, str] = {}
        # Weights by their node and the form that they took, so that shared ones are stored once.
        self.stored: dict[tuple[Node, tuple[int, ...], int, str], int] = {}
        self._codes: dict[tuple[str, int], int] = {}
        self._literals: dict[tuple[str, tuple[int, ...], bytes], int] = {}
        self._layer = BETWEEN_LAYERS

    def begin(self, layer: Layer | None) -> None:
        self._layer = layer or BETWEEN_LAYERS

    def tensor(
        self,
        name: str,
        shape: Shape,
        dtype: str,
        data: Chunk | None = None,
        quantization: Table | None = None,
    ) -> int:
        """`name` is already unique."""
        shape = shape or self._scalar_shape
        buffer = None
        if data is not None:
            buffer = len(self.buffers)
            self.buffers.append(schema.Buffer(data=data))
        table = schema.Tensor(
            shape=fixed_shape(shape),
            type=schema.TENSOR_TYPES[dtype],
            buffer=buffer,
            name=name,
            quantization=quantization,
            # Tells a scalar from a tensor of unknown shape.
            has_rank=None if shape else True,
        )
        self.tensors.append(table)
        self.names.append(name)
        return len(self.names) - 1

    def inner(
        self,
        what: str,
        shape: Shape,
        dtype: str,
        data: Chunk | None = None,
        quantization: Table | None = None,
    ) -> int:
        """A tensor that stands for no node, named after the current layer."""
        name = f"{self._layer.name}/{what}" if self._layer.name else what
        return self.tensor(self._namer.fresh(name), shape, dtype, data, quantization)

    def literal(self, values: Array | Sequence[object] | float, dtype: str = "int32") -> int:
        """A small constant, such as a shape. Equal ones share a tensor."""
        array = np.asarray(values, np.dtype(dtype).newbyteorder("<"))
        key = dtype, array.shape, array.tobytes()
        if key not in self._literals:
            self._literals[key] = self.tensor(
                self._namer.fresh("constant"), array.shape, dtype, key[2]
            )
        return self._literals[key]

    def constant(self, values: Constant, dtype: str) -> int:
        return self.inner("weights", values.array.shape, dtype, payload(values, dtype))

    def __getitem__(self, node: Node) -> int:
        if node not in self.of_node:
            self.of_node[node] = self.constant(node.weights, DTYPES[node.kind])
        return self.of_node[node]

    def result(self, node: Node) -> int:
        name = self.port_names.get(node)
        name = self._namer.fresh(wish_of(node)) if name is None else name
        self.of_node[node] = self.tensor(name, node.shape, DTYPES[node.kind])
        return self.of_node[node]

    def activation(self, node: Node) -> int:
        return self.activations.get(node, schema.NO_ACTIVATION)

    def add(
        self,
        name: str,
        inputs: Sequence[int],
        output: int,
        options: Table | None = None,
        version: int = 1,
    ) -> int:
        """`version` is the oldest one of the op that can do this, and so of the runtime."""
        code = self._codes.setdefault((name, version), len(self._codes))
        operator = schema.Operator(
            opcode_index=code, inputs=inputs, outputs=[output], builtin_options=options
        )
        self.operators.append(operator)
        self.emitted.setdefault(self._layer, []).append(name)
        return output

    def emit(
        self, name: str, node: Node, *more: int, options: Table | None = None, version: int = 1
    ) -> None:
        """The usual case: one operator over the node's inputs, and then `more`."""
        inputs = [*(self[source] for source in node.inputs), *more]
        self.add(name, inputs, self.result(node), options, version)

    def reshape(self, source: int, shape: Shape, output: int) -> int:
        sizes = fixed_shape(shape or self._scalar_shape)
        options = schema.ReshapeOptions(new_shape=sizes)
        return self.add("RESHAPE", [source, self.literal(sizes)], output, options)

    def cast(self, source: int, old: str, output: int, new: str) -> int:
        versions = {"uint16": 3, "float16": 5, "float64": 5}
        options = schema.CastOptions(
            in_data_type=schema.TENSOR_TYPES[old], out_data_type=schema.TENSOR_TYPES[new]
        )
        version = max(versions.get(old, 1), versions.get(new, 1))
        return self.add("CAST", [source], output, options, version)

    def operator_codes(self) -> list[Table]:
        codes = [(schema.OPERATORS[name], version) for name, version in self._codes]
        return [
            schema.OperatorCode(
                deprecated_builtin_code=min(code, _LARGEST_OLD_CODE),
                version=version,
                builtin_code=code,
            )
            for code, version in codes
        ]
