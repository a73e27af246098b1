"""The tensors and operators of one subgraph, as emitters add them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.chunks import Chunk, Payload
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops import Constant
from poolbuild.ir.sizes import (
    Shape,
    default,
    depends_on_data,
    is_flexible,
    may_be_empty,
    with_open_sizes,
)
from poolbuild.ir.tensors import Array, DType, TensorType
from poolbuild.writers.base import Lowered
from poolbuild.writers.names import Namer
from poolbuild.writers.op_table import OpTable
from poolbuild.writers.skeleton import Builder
from poolbuild.writers.tflite.gpu import EMPTY, LATE_SHAPE
from poolbuild.writers.tflite.model_file import ModelFile
from poolbuild.writers.tflite.subgraph import Operator, Subgraph

# Few kernels of either runtime take int64, and accelerators none, so only a long is one.
DTYPES: dict[DType, str] = {"float32": "float32", "int64": "int32", "long": "int64", "bool": "bool"}


def affine(
    scales: Array | Sequence[float], zero_points: Array | Sequence[int], axis: int = 0
) -> Table:
    """Says how to read levels: with one scale, or with one for each step along an axis."""
    return schema.QuantizationParameters(
        scale=_vector(np.asarray(scales, "<f4")),
        zero_point=_vector(np.asarray(zero_points, "<i8")),
        quantized_dimension=axis,
    )


def _vector(values: Array) -> Chunk:
    """Stored once for all tensors. A single value stays bytes, which `versions.py` reads."""
    data = values.tobytes()
    return Payload(len(data), lambda: [data], lambda: data) if values.size > 1 else data


class TfliteBuilder(Builder[int]):
    """One subgraph, in which a tensor is its index."""

    sees_outer_tensors = False

    def __init__(
        self,
        table: OpTable[Self],
        lowered: Lowered,
        namer: Namer,
        scalar_shape: Shape,
        has_accelerators: bool,
    ) -> None:
        super().__init__(table, lowered, namer)
        self.file = ModelFile(self.payloads)
        self._scalar_shape, self._has_accelerators = scalar_shape, has_accelerators
        # Why no accelerator should run this block, if none should.
        self.block_cause = ""
        self.start_block()

    def start_block(self) -> None:
        self.subgraph = Subgraph(self.file.store_literal, self.namer)
        self.output_names = {}
        # Weights by their node and the form that they took.
        self.stored: dict[object, int] = {}
        self._shapes: dict[int, int] = {}

    def close(self, name: str, inputs: Sequence[int], outputs: Sequence[int]) -> Subgraph:
        self.subgraph.name, self.subgraph.inputs, self.subgraph.outputs = name, inputs, outputs
        return self.subgraph

    @property
    def cause(self) -> str:
        """Why the current node is to run on the CPU, if it is."""
        node = self.node
        if not node or not self._has_accelerators:
            return self.block_cause
        if cause := self.precision.exact.get(node):
            return cause
        shapes = [x.shape for x in (node, *node.inputs) if is_flexible(x.shape)]
        if any(map(may_be_empty, shapes)):
            return EMPTY
        return LATE_SHAPE if any(map(depends_on_data, shapes)) else self.block_cause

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
        return self.subgraph.add(table)

    def on_grid(self, name: str, shape: Shape, grid: Grid, buffer: int | None = None) -> int:
        return self.tensor(name, shape, grid.dtype, buffer, affine([grid.scale], [grid.zero_point]))

    def _fresh(self, what: str) -> str:
        return self.namer.fresh(f"{self.layer.name}/{what}" if self.layer.name else what)

    def inner(self, what: str, shape: Shape, dtype: str) -> int:
        """A tensor that stands for no node, named after the current layer."""
        return self.tensor(self._fresh(what), shape, dtype)

    def literal(self, values: Array | Sequence[object] | float, dtype: str = "int32") -> int:
        is_scalar = self._scalar_shape and not np.ndim(values)  # type: ignore[arg-type]
        return self.subgraph.literal([values] if is_scalar else values, dtype)

    def constant(self, values: Constant, dtype: str, quantization: Table | None = None) -> int:
        buffer = self.file.store(values, dtype)
        return self.tensor(self._fresh("weights"), values.array.shape, dtype, buffer, quantization)

    def __getitem__(self, node: Node) -> int:
        if node not in self.tensors and node.grid:
            buffer = self.file.store(node.weights, node.grid.dtype)
            self.tensors[node] = self.on_grid(self._fresh("levels"), node.shape, node.grid, buffer)
        elif node not in self.tensors:
            self.tensors[node] = self.constant(node.weights, DTYPES[node.dtype])
            if node.kind == "int" and node.weights.array.size == 1:
                self.subgraph.numbers[self.tensors[node]] = node.value.item()
        return self.tensors[node]

    def result(self, node: Node) -> int:
        name = self.output_names.get(node)
        name = self.namer.for_node(node) if name is None else name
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
        self,
        name: str,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Table | None = None,
        blocks: tuple[Subgraph, ...] = (),
    ) -> None:
        self.subgraph.operators.append(
            Operator(name, tuple(inputs), tuple(outputs), options, self.layer, self.cause, blocks)
        )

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
