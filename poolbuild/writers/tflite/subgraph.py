"""The tensors and operators of one subgraph, as emitters add them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.blocks import Block
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import BETWEEN_LAYERS, Layer, Node
from poolbuild.ir.ops import Constant
from poolbuild.ir.sizes import Shape, default, is_flexible, with_open_sizes
from poolbuild.ir.tensors import Array, DType, TensorType
from poolbuild.passes.precision import Precision
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.tflite import schema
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


class Subgraph:
    """A tensor is its index. Emitters work on one node at a time, which `begin` names."""

    def __init__(
        self, file: ModelFile, namer: Namer, precision: Precision, scalar_shape: Shape
    ) -> None:
        self.precision = precision
        self._file = file
        self._scalar_shape = scalar_shape
        self._namer = namer
        self.tensors: list[Table] = []
        self.names: list[str] = []
        self.operators: list[Table] = []
        self.emitted: dict[Layer, list[str]] = {}
        self.of_node: dict[Node, int] = {}
        # The node whose tensor is a model output as it stands, and the name that it must take.
        self.port_names: dict[Node, str] = {}
        # Weights by their node and the form that they took, so that shared ones are stored once.
        self.stored: dict[object, int] = {}
        self._shapes: dict[int, int] = {}
        self._literals: dict[tuple[str, tuple[int, ...], bytes], int] = {}
        self._layer = BETWEEN_LAYERS
        # The tensors of each node that gives a tuple, and the blocks of each branch and loop.
        self.parts: dict[Node, Sequence[int]] = {}
        self.blocks: dict[Node, tuple[Block, ...]] = {}

    def nested(self) -> Subgraph:
        """An empty subgraph of the same file, for a branch or a loop of the current layer."""
        inner = Subgraph(self._file, self._namer, self.precision, self._scalar_shape)
        inner.emitted = self.emitted
        inner.begin(self._layer)
        return inner

    def table(self, name: str, inputs: Sequence[int], outputs: Sequence[int]) -> Table:
        return schema.SubGraph(
            tensors=self.tensors,
            inputs=inputs,
            outputs=outputs,
            operators=self.operators,
            name=name,
        )

    def close(self, name: str, inputs: Sequence[int], outputs: Sequence[int]) -> int:
        """Add a nested subgraph to the file, and give its index."""
        return self._file.add_inner(self.table(self._namer.fresh(name), inputs, outputs))

    def begin(self, layer: Layer | None) -> None:
        self._layer = layer or BETWEEN_LAYERS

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
        self.tensors.append(table)
        self.names.append(name)
        return len(self.names) - 1

    def on_grid(self, name: str, shape: Shape, grid: Grid, buffer: int | None = None) -> int:
        return self.tensor(name, shape, grid.dtype, buffer, affine([grid.scale], [grid.zero_point]))

    def _fresh(self, what: str) -> str:
        return self._namer.fresh(f"{self._layer.name}/{what}" if self._layer.name else what)

    def inner(self, what: str, shape: Shape, dtype: str) -> int:
        """A tensor that stands for no node, named after the current layer."""
        return self.tensor(self._fresh(what), shape, dtype)

    def literal(self, values: Array | Sequence[object] | float, dtype: str = "int32") -> int:
        """A small constant, such as a shape. Equal ones share a tensor."""
        array = np.asarray(values, np.dtype(dtype).newbyteorder("<"))
        key = dtype, array.shape, array.tobytes()
        if key not in self._literals:
            self._literals[key] = self.tensor(
                self._namer.fresh("constant"),
                array.shape,
                dtype,
                self._file.add_buffer(key[2]),
            )
        return self._literals[key]

    def constant(self, values: Constant, dtype: str, quantization: Table | None = None) -> int:
        buffer = self._file.store(values, dtype)
        return self.tensor(self._fresh("weights"), values.array.shape, dtype, buffer, quantization)

    def __getitem__(self, node: Node) -> int:
        if node not in self.of_node and node.grid:
            buffer = self._file.store(node.weights, node.grid.dtype)
            self.of_node[node] = self.on_grid(self._fresh("levels"), node.shape, node.grid, buffer)
        elif node not in self.of_node:
            self.of_node[node] = self.constant(node.weights, DTYPES[node.dtype])
        return self.of_node[node]

    def result(self, node: Node) -> int:
        name = self.port_names.get(node)
        name = self._namer.fresh(wish_of(node)) if name is None else name
        self.of_node[node] = self._of_type(name, node.type)
        return self.of_node[node]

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
        taken, given = ([self.tensors[x] for x in each] for each in (inputs, outputs))
        code = self._file.code(name, version_of(name, taken, given, options))
        operator = schema.Operator(
            opcode_index=code, inputs=inputs, outputs=outputs, builtin_options=options
        )
        self.operators.append(operator)
        self.emitted.setdefault(self._layer, []).append(name)

    def like(self, what: str, model: TensorType) -> int:
        return self._of_type(self._fresh(what), model)

    def results(self, node: Node) -> Sequence[int]:
        """A tensor for each element of the node's tuple."""
        self.parts[node] = [self.like("result", part) for part in node.type.parts]
        return self.parts[node]

    def require(self, name: str, version: int) -> None:
        """A runtime without this version of the op will refuse the file, though none runs it."""
        self._file.declare(name, version)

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
