"""Building a Core AI program: values, constants, and the casts between precisions."""

from __future__ import annotations

import copy
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np

from poolbuild.encoding.chunks import Payload
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import BETWEEN_LAYERS, Node
from poolbuild.ir.ops import Constant, Quantized
from poolbuild.ir.sizes import (
    Shape,
    Size,
    broadcast,
    fixed_shape,
    is_flexible,
    may_be_empty,
    ranging,
)
from poolbuild.ir.tensors import Array, DType, view_of
from poolbuild.writers.aimodel import mlir
from poolbuild.writers.aimodel.faults.shared_sizes import SharedSizes, shared_sizes
from poolbuild.writers.aimodel.mlir import Value
from poolbuild.writers.base import Lowered
from poolbuild.writers.names import Namer
from poolbuild.writers.op_table import OpTable
from poolbuild.writers.skeleton import Builder
from poolbuild.writers.weights import levels_payload, payload, require_int32, table_of, within_range

# A constant with more elements is stored beside the text, and not spelt out in it.
_LARGEST_INLINE = 16
_COMPARISONS = ("equal", "greater", "not_equal")

# A node is taken in the precision of the node that is being emitted.
Operand: TypeAlias = Node | Value


class MlirBuilder(Builder[Value]):
    """An operand is taken in the precision of the node that is being emitted."""

    def __init__(self, table: OpTable[Self], lowered: Lowered, namer: Namer) -> None:
        super().__init__(table, lowered, namer)
        self.weights: dict[str, Payload] = {}
        self.composites: list[str] = []
        self._composite_names: dict[str, str] = {}
        self._start_graph()

    def for_function(self) -> Self:
        inner = super().for_function()
        inner._start_graph()
        return inner

    def emit_function(self, graph: Graph) -> None:
        self._sizes = shared_sizes(graph)
        super().emit_function(graph)

    def _start_graph(self) -> None:
        self._numbers = itertools.count()
        self._sizes, self._copies = SharedSizes(frozenset(), frozenset()), dict[Node, Value]()
        # Constants come first in their graph, where every block of it can read them.
        self.constants: list[str] = []
        self._stored: dict[object, Value] = {}
        self._converted: dict[tuple[Value, str], Value] = {}
        self.start_block()
        self._is_in_a_block = False

    def start_block(self) -> None:
        self.operations: list[str] = []
        # The name by which `verify` can ask for each node's tensor.
        self.named: dict[Node, str] = {}
        self._converted = dict(self._converted)
        self._is_in_a_block = True
        # The last copy of each value that a product has read.
        self._factors: dict[Value, Value] = {}

    def pick(self, node: Node, index: int) -> None:
        self.finish(node, self.parts[node.inputs[0]][index])

    def dtype_of(self, dtype: DType) -> str:
        """The element type in which the current node takes and gives tensors of this one."""
        if dtype == "float32":
            return "float16" if self.node in self.precision.half else "float32"
        return {"int64": "int32", "long": "int64"}.get(dtype, dtype)

    def new_value(self, dtype: str, shape: Shape) -> Value:
        return Value(f"%{next(self._numbers)}", dtype, shape)

    def __getitem__(self, x: Operand) -> Value:
        return x if isinstance(x, Value) else self.value_of(x, self.dtype_of(x.dtype))

    def value_of(self, x: Node, dtype: str) -> Value:
        if x in self._copies and self.node not in self._sizes.shaping:
            return self.cast(self._copies[x], dtype)
        if x in self.tensors:
            return self.cast(self.tensors[x], dtype)
        if (x, dtype) not in self._stored:
            if x.quantized and x.rank:
                self._stored[x, dtype] = self._dequantized(x.quantized, dtype)
            else:
                self._stored[x, dtype] = self._constant(x.weights, dtype)
        return self._stored[x, dtype]

    def emit(self, node: Node, name: str, *operands: Operand, properties: str = "") -> None:
        """The op that gives the node's value."""
        result = self.step(
            name, node.shape, *operands, dtype=self.dtype_of(node.dtype), properties=properties
        )
        self.finish(node, result)

    def finish(self, node: Node, value: Value) -> None:
        """Says that this value is the node's. If the last op made it, that op takes its name."""
        self.tensors[node] = value
        last = self.operations[-1] if self.operations else ""
        if (
            node.origin.tensor
            and last.startswith(f"{value.name} = ")
            and last.endswith(mlir.NOWHERE)
        ):
            self.named[node] = name = self.namer.for_node(node)
            self.operations[-1] = f'{last.removesuffix(mlir.NOWHERE)}loc(fused<"{name}">[unknown])'

    def step(
        self, name: str, shape: Shape, *operands: Operand, dtype: str = "", properties: str = ""
    ) -> Value:
        """An op with one result, which by default has the first operand's element type."""
        given = [self[x] for x in operands]
        result = self.new_value(dtype or given[0].dtype, shape)
        self.add(name, given, [result], properties)
        return result

    def add(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Value] = (),
        properties: str = "",
        regions: Sequence[str] = (),
    ) -> None:
        self.operations.append(mlir.operation(name, operands, results, properties, regions))
        if results:
            self.count(name.removeprefix("decomposable.broadcasting_"), self.layer)

    def on_state(self, name: str, operands: Sequence[Value], *values: Value) -> Value:
        """An op that gives these values and then a token, which is returned."""
        token = self.new_value("token", ())
        self.add(name, operands, [*values, token])
        return token

    def binary(self, name: str, a: Operand, b: Operand | float) -> Value:
        """It broadcasts. A number takes the other operand's element type."""
        a = self[a]
        b = self[b] if isinstance(b, Node | Value) else self.literal(b, a.dtype)
        dtype = "bool" if name in _COMPARISONS else a.dtype
        return self.broadcast(name, dtype, a, b)

    def broadcast(self, name: str, dtype: str, *operands: Value) -> Value:
        """An elementwise op whose operands may differ in shape."""
        shape = broadcast(*(x.shape for x in operands))
        if not may_be_empty(shape):
            return self.step(f"decomposable.broadcasting_{name}", shape, *operands, dtype=dtype)
        # The runtime takes the larger of two sizes, which is wrong for 0 and 1.
        return self.step(name, shape, *(self.spread(x, operands) for x in operands), dtype=dtype)

    def spread(self, x: Value, operands: Sequence[Value]) -> Value:
        """`x`, broadcast to the shape that it has together with the operands."""
        shape = broadcast(x.shape, *(other.shape for other in operands))
        if x.shape == shape:
            return x
        sizes = [
            self.literal([size]) if isinstance(size, int) else self._size_in(operands, axis, size)
            for axis, size in enumerate(shape, -len(shape))
        ]
        joined = self.step("concat", (len(shape),), self.literal(0), *sizes)
        return self.step("broadcast_to", shape, x, self.cast(joined, "uint32"))

    def _size_in(self, operands: Sequence[Value], axis: int, size: Size) -> Value:
        x = next(x for x in operands if len(x.shape) >= -axis and x.shape[axis] == size)
        return self.sizes(x, len(x.shape) + axis, len(x.shape) + axis + 1)

    def sizes(self, x: Value, start: int = 0, stop: int | None = None) -> Value:
        """Its shape as it runs, or those axes of it."""
        whole = self.cast(self.step("get_shape", (len(x.shape),), x, dtype="uint32"), "int32")
        if stop is None:
            return whole
        return self.step(
            "slice", (stop - start,), whole, *(self.literal([n]) for n in (start, stop, 1))
        )

    def cast(self, x: Value, dtype: str) -> Value:
        if x.dtype != dtype and (x, dtype) not in self._converted:
            self._converted[x, dtype] = result = self.new_value(dtype, x.shape)
            self.operations.append(mlir.operation("cast", [x], [result]))
            self.count("cast", BETWEEN_LAYERS)
        return self._converted.get((x, dtype), x)

    def literal(self, values: Array | Sequence[float] | float, dtype: str = "int32") -> Value:
        """A small constant, such as a list of axes. Equal ones are shared."""
        array = np.asarray(values)
        if dtype.startswith("float"):
            array = within_range(array, dtype)
        elif dtype == "int32":
            require_int32(array)
        return self._declared(mlir.dense(np.asarray(array, dtype)), dtype, array.shape)

    def filled(self, number: int, dtype: str, shape: Shape) -> Value:
        """A constant that has one whole number everywhere, and takes no room."""
        return self._declared(f"dense<{number}{'.0' * dtype.startswith('float')}>", dtype, shape)

    def _declared(self, elements: str, dtype: str, shape: Shape) -> Value:
        key = elements, dtype, shape
        if key not in self._stored:
            self._stored[key] = value = self.new_value(dtype, shape)
            self.constants.append(
                mlir.operation("constant", (), [value], f"value = {elements} : {value.type}")
            )
        return self._stored[key]

    def _beside(self, data: Payload, dtype: str, shape: Shape) -> Value:
        def store() -> str:
            self.weights[name := f"weights{len(self.weights)}"] = data
            return name

        name = self.payloads.once(data, (dtype, shape), store)
        return self._declared(f"dense_resource<{name}>", dtype, shape)

    def _constant(self, values: Constant, dtype: str) -> Value:
        shape = values.array.shape
        if values.array.size > 1 and not any(values.array.strides) and values.scale is None:
            first = np.asarray(values.array.flat[0], dtype)
            return self._declared(mlir.dense(first), dtype, shape)
        if values.array.size <= _LARGEST_INLINE:
            return self.literal(values.evaluate(()), dtype)
        return self._beside(payload(values, dtype), dtype, shape)

    def _levels(self, values: Quantized) -> Value:
        dtype, array = values.array.dtype.name.replace("8", str(values.bits)), values.array
        if not array.any():
            return self.filled(0, dtype, array.shape)
        if (key := (view_of(array), dtype, array.shape)) not in self._stored:
            self._stored[key] = self._beside(
                levels_payload(values, values.bits), dtype, array.shape
            )
        return self._stored[key]

    def _looked_up(self, values: Quantized, dtype: str) -> Value:
        places, tables = table_of(values)
        operands = [self._levels(places), self._constant(tables, dtype), self.literal(0, "int16")]
        result = self.new_value(dtype, values.array.shape)
        self.constants.append(mlir.operation("lut_to_dense", operands, [result]))
        return result

    def _dequantized(self, values: Quantized, dtype: str) -> Value:
        """Core AI expands these weights as it loads the model, or as it runs."""
        if values.palette is not None:
            return self._looked_up(values, dtype)
        operands = [
            self._levels(values),
            self._constant(Constant(values.scale), dtype),
            self._levels(replace(values, array=values.zero_point)),
            self.filled(0, dtype, values.scale.shape),
        ]
        result = self.new_value(dtype, values.array.shape)
        self.constants.append(mlir.operation("blockwise_shift_scale", operands, [result]))
        return result

    def emit_step(self, node: Node) -> None:
        super().emit_step(node)
        if node in self._sizes.shared:
            self._copies[node] = self.through_a_range(self.tensors[node])

    def through_a_range(self, x: Value) -> Value:
        """The same number. For an integer the range runs toward 0, so its end can't overflow."""
        start = self.step("reshape", (), x, self.literal([]))
        if x.dtype.startswith("float"):
            start = self.cast(start, "float32")
            step = self.binary("add", self.step("abs", (), start), 1)
            stop = self.binary("add", start, self.binary("mul", step, 0.5))
        else:
            ways = (self.literal(way, x.dtype) for way in (-1, 1))
            step = self.broadcast("where", x.dtype, self.binary("greater", start, 0), *ways)
            stop = self.binary("add", start, step)
        alone = self.step("range", (ranging("one", 1, 2),), start, stop, step)
        return self.step("reshape", x.shape, alone, self.literal(fixed_shape(x.shape)))

    def factor(self, x: Node) -> Value:
        """An operand of a product.

        In a branch or a loop, two products of one flexible tensor stop the process. So there each
        gets a copy of the one before, which Apple's compiler can't see through.
        """
        value = self[x]
        if self._is_in_a_block and is_flexible(value.shape):
            last = self._factors.get(value)
            self._factors[value] = self.binary("maximum", last, -math.inf) if last else value
            return self._factors[value]
        return value

    def composite(
        self,
        node: Node,
        name: str,
        attributes: Mapping[str, object],
        operands: Mapping[str, Operand],
        body: Callable[..., Value],
    ) -> None:
        """A step that devices have one kernel for. Others run `body(program, *operands)`."""
        given = {port: self[x] for port, x in operands.items()}
        # Steps share a graph only if its whole text is the same: a body may hold a pool's window.
        key = self._composite_graph(name, name, attributes, given, body)
        if key not in self._composite_names:
            self._composite_names[key] = symbol = f"{name}_{len(self.composites)}"
            self.composites.append(self._composite_graph(symbol, name, attributes, given, body))
        result = self.new_value(self.dtype_of(node.dtype), node.shape)
        callee = f"callee = #param.constant<@{self._composite_names[key]}> : !param.symbol"
        self.operations.append(mlir.operation("invoke", list(given.values()), [result], callee))
        self.count(name, self.layer)
        self.finish(node, result)

    def _composite_graph(
        self,
        symbol: str,
        name: str,
        attributes: Mapping[str, object],
        given: Mapping[str, Value],
        body: Callable[..., Value],
    ) -> str:
        # Not a nested block, which would copy every tensor so far, and it reads none.
        inner = copy.copy(self)
        inner.tensors = {}
        inner._start_graph()
        # Its ops stand for the one that calls it.
        inner.node, inner.emitted, inner.op_counts = None, {}, Counter()
        inputs = {port: inner.new_value(x.dtype, x.shape) for port, x in given.items()}
        outputs = {"output": body(inner, *inputs.values())}
        declaration = {
            "input_names": list(inputs),
            "op_attrs": {**attributes, "version": 1},
            "output_names": list(outputs),
        }
        fields = mlir.attribute(declaration)
        declared = f'composite_decl = #coreai.composite_declaration<"{name}" = {fields}>'
        operations = [*inner.constants, *inner.operations]
        return mlir.graph(symbol, inputs, outputs, operations, declared, "priv", "no_inline")
