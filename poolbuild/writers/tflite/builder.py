"""The tensors and operators of one subgraph, as emitters add them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops import Constant
from poolbuild.ir.sizes import Shape, default, is_flexible, with_open_sizes
from poolbuild.ir.tensors import Array, DType, TensorType
from poolbuild.writers.base import Lowered
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.op_table import OpTable
from poolbuild.writers.skeleton import Builder
from poolbuild.writers.tflite.model_file import ModelFile
from poolbuild.writers.tflite.versions import version_of

# Few kernels of either runtime take int64, and accelerators none, so only a long is one.
DTYPES: dict[DType, str] = {"float32": "float32", "int64": "int32", "long": "int64", "bool": "bool"}


def affine(
    scales: Array | Sequence[float], zero_points: Array | Sequence[int], axis: int = 0
) -> Table:
    """Says how to read levels: with one scale, or with one for each step along an axis."""
    return schema.QuantizationParameters(
        scale=np.asarray(scales, "<f4").tobytes(),
        zero_point=np.asarray(zero_points, "<i8").tobytes(),
        quantized_dimension=axis,
    )


class TfliteBuilder(Builder[int]):
    """One subgraph, in which a tensor is its index."""

    sees_outer_tensors = False

    def __init__(
        self, table: OpTable[Self], lowered: Lowered, namer: Namer, scalar_shape: Shape
    ) -> None:
        super().__init__(table, lowered, namer)
        self.file = ModelFile(len(lowered.program.functions), self.payloads)
        self._scalar_shape = scalar_shape
        self.start_block()

    def start_block(self) -> None:
        self._tables: list[Table] = []
        self.names: list[str] = []
        self.operators: list[Table] = []
        self.output_names = {}
        # Weights by their node and the form that they took.
        self.stored: dict[object, int] = {}
        self._shapes: dict[int, int] = {}
        self._literals: dict[tuple[str, tuple[int, ...], bytes], int] = {}

    def table(self, name: str, inputs: Sequence[int], outputs: Sequence[int]) -> Table:
        return schema.SubGraph(
            tensors=self._tables,
            inputs=inputs,
            outputs=outputs,
            operators=self.operators,
            name=name,
        )

    def close(self, name: str, inputs: Sequence[int], outputs: Sequence[int]) -> int:
        """Add a nested subgraph to the file, and give its index."""
        return self.file.add_inner(self.table(self.namer.fresh(name), inputs, outputs))

    def tensor(
        self,
        name: str,
        shape: Shape,
        dtype: str,
        buffer: int | None = None,
        quantization: Table | None = None,
    ) -> int:
        """`name` is already unique. A flexible tensor starts at its default sizes."""
        shape = shape or self._scalar_shape
        can_resize = is_flexible(shape)
        table = schema.Tensor(
            shape=[default(size) for size in shape] if can_resize else shape,
            type=schema.TENSOR_TYPES[dtype],
            buffer=buffer,
            name=name,
            quantization=quantization,
            shape_signature=with_open_sizes(shape) if can_resize else None,
            # Tells a scalar from a tensor of unknown shape.
            has_rank=None if shape else True,
        )
        self._tables.append(table)
        self.names.append(name)
        return len(self.names) - 1

    def on_grid(self, name: str, shape: Shape, grid: Grid, buffer: int | None = None) -> int:
        return self.tensor(name, shape, grid.dtype, buffer, affine([grid.scale], [grid.zero_point]))

    def _fresh(self, what: str) -> str:
        return self.namer.fresh(f"{self.layer.name}/{what}" if self.layer.name else what)

    def inner(self, what: str, shape: Shape, dtype: str) -> int:
        """A tensor that stands for no node, named after the current layer."""
        return self.tensor(self._fresh(what), shape, dtype)

    def literal(self, values: Array | Sequence[object] | float, dtype: str = "int32") -> int:
        """A small constant, such as a shape. Equal ones share a tensor."""
        array = np.asarray(values, np.dtype(dtype).newbyteorder("<"))
        key = dtype, array.shape, array.tobytes()
        if key not in self._literals:
            self._literals[key] = self.tensor(
                self.namer.fresh("constant"),
                array.shape,
                dtype,
                self.file.add_buffer(key[2]),
            )
        return self._literals[key]

    def constant(self, values: Constant, dtype: str, quantization: Table | None = None) -> int:
        buffer = self.file.store(values, dtype)
        return self.tensor(self._fresh("weights"), values.array.shape, dtype, buffer, quantization)

    def __getitem__(self, node: Node) -> int:
        if node not in self.tensors and node.grid:
            buffer = self.file.store(node.weights, node.grid.dtype)
            self.tensors[node] = self.on_grid(self._fresh("levels"), node.shape, node.grid, buffer)
        elif node not in self.tensors:
            self.tensors[node] = self.constant(node.weights, DTYPES[node.dtype])
        return self.tensors[node]

    def result(self, node: Node) -> int:
        name = self.output_names.get(node)
        name = self.namer.fresh(wish_of(node)) if name is None else name
        self.tensors[node] = self._of_type(name, node.type)
        return self.tensors[node]

    def _of_type(self, name: str, model: TensorType) -> int:
        if model.grid:
            return self.on_grid(name, model.shape, model.grid)
        return self.tensor(name, model.shape, DTYPES[model.dtype])

    def add(
        self, name: str, inputs: Sequence[int], output: int, options: Table | None = None
    ) -> int:
        self.add_with_outputs(name, inputs, [output], options)
        return output

    def add_with_outputs(
        self, name: str, inputs: Sequence[int], outputs: Sequence[int], options: Table | None = None
    ) -> None:
        taken, given = ([self._tables[x] for x in each] for each in (inputs, outputs))
        code = self.file.code(name, version_of(name, taken, given, options))
        operator = schema.Operator(
            opcode_index=code, inputs=inputs, outputs=outputs, builtin_options=options
        )
        self.operators.append(operator)
        self.count(name, self.layer)

    def like(self, what: str, model: TensorType) -> int:
        return self._of_type(self._fresh(what), model)

    def results(self, node: Node) -> Sequence[int]:
        """A tensor for each element of the node's tuple."""
        self.parts[node] = [self.like("result", part) for part in node.type.parts]
        return self.parts[node]

    def require(self, name: str, version: int) -> None:
        """A runtime without this version of the op will refuse the file, though none runs it."""
        self.file.code(name, version)

    def emit(self, name: str, node: Node, *more: int, options: Table | None = None) -> None:
        """The usual case: one operator over the node's inputs, and then `more`."""
        inputs = [*(self[source] for source in node.inputs), *more]
        self.add(name, inputs, self.result(node), options)

    def reshape(self, source: int, shape: Shape, output: int) -> int:
        """At most one size may be flexible."""
        sizes = with_open_sizes(shape or self._scalar_shape)
        options = schema.ReshapeOptions(new_shape=sizes)
        return self.add("RESHAPE", [source, self.literal(sizes)], output, options)

    def copy(self, node: Node, output: int) -> int:
        if is_flexible(node.shape):
            return self.add("RESHAPE", [self[node], self.shape_of(node)], output)
        return self.reshape(self[node], node.shape, output)

    def shape_of(self, node: Node) -> int:
        """The node's shape, as a vector that is measured at run time."""
        source = self[node]
        if source not in self._shapes:
            options = schema.ShapeOptions(out_type=schema.TENSOR_TYPES["int32"])
            result = self.inner("shape", (node.rank,), "int32")
            self._shapes[source] = self.add("SHAPE", [source], result, options)
        return self._shapes[source]

    def cast(self, source: int, old: str, output: int, new: str) -> int:
        options = schema.CastOptions(
            in_data_type=schema.TENSOR_TYPES[old], out_data_type=schema.TENSOR_TYPES[new]
        )
        return self.add("CAST", [source], output, options)
