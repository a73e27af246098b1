"""Building an ML Program: variables, constants, and the casts between precisions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from poolbuild.encoding.chunks import buffers
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Port
from poolbuild.ir.nodes import Node, placeholder
from poolbuild.ir.ops import Constant, Quantized
from poolbuild.ir.sizes import Shape
from poolbuild.ir.tensors import TensorType
from poolbuild.writers.base import Lowered
from poolbuild.writers.mlpackage import mil
from poolbuild.writers.mlpackage.blobs import BlobFile
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.op_table import OpTable
from poolbuild.writers.skeleton import Builder
from poolbuild.writers.weights import levels_payload, payload, require_int32, table_of, within_range

# Apple's exporter keeps smaller float tensors in the program, and puts the rest in weight.bin.
_SMALLEST_BLOB = 10
CAST_NAMES = {"float16": "fp16", "float32": "fp32", "int32": "int32", "bool": "bool"}


class Var(NamedTuple):
    """A named tensor of the program."""

    name: str
    dtype: str
    shape: Shape


# A float takes the op's precision. A list is a vector constant, or the inputs of a variadic op.
Argument: TypeAlias = (
    Node | Var | str | bool | int | float | Sequence[int] | Sequence[Node | Var] | None
)


def first_ios(values: Quantized) -> int:
    """The oldest iOS that holds these weights. Blocks and 4 bits came with 18."""
    return 16 if sum(size > 1 for size in values.scale.shape) < 2 else 18


class MilBuilder(Builder[Var]):
    """The operations of one block, and the variable of each node."""

    def __init__(self, table: OpTable[Self], lowered: Lowered, namer: Namer, ios: int) -> None:
        super().__init__(table, lowered, namer)
        self.ios = ios
        self.blobs = BlobFile(self.payloads)
        self.start_function(mil.MIL.Block())

    def start_function(self, block: mil.Block) -> None:
        """Operations are added to `block`."""
        # Constants all go in the main block, where every other block can read them.
        self.block = self._main = block
        self._converted: dict[tuple[Node, str], Var] = {}
        self._constants: dict[tuple[Node, str], Var] = {}
        self._literals: dict[tuple[str, object], str] = {}
        # The nodes that update a state in place, and have yet to be written to it.
        self.in_place: dict[Node, Var] = {}

    def start_block(self) -> None:
        self.block, self._converted = mil.MIL.Block(), dict(self._converted)

    def take(self, given: Sequence[Var]) -> None:
        """Give a nested block its parameters."""
        for x in given:
            self.block.inputs.add(name=x.name, type=mil.tensor_type(x.dtype, x.shape))

    def dtype(self, tensor: Node, user: Node | None = None) -> str:
        """The element type in which `user` takes the tensor, or in which it is made."""
        if tensor.kind == "float":
            return "float16" if (user or tensor) in self.precision.half else "float32"
        return "int32" if tensor.kind == "int" else "bool"

    def emit(self, node: Node, op_type: str, **arguments: Argument) -> Var:
        """The op that gives the node's value."""
        name = self.output_names.get(node) or self.namer.for_node(node)
        self.tensors[node] = self._add(
            node, op_type, Var(name, self.dtype(node), node.shape), arguments
        )
        return self.tensors[node]

    def step(self, node: Node, op_type: str, dtype: str, size: Shape, **arguments: Argument) -> Var:
        """An op on the way to the node's value."""
        name = self.namer.fresh(f"{wish_of(node)}_{op_type}")
        return self._add(node, op_type, Var(name, dtype, size), arguments)

    def _add(self, node: Node, op_type: str, result: Var, arguments: dict[str, Argument]) -> Var:
        self.step_with_outputs(node, op_type, [result], arguments)
        return result

    def step_with_outputs(
        self,
        node: Node,
        op_type: str,
        results: Sequence[Var],
        arguments: Mapping[str, Argument],
        blocks: Sequence[mil.Block] = (),
    ) -> None:
        inputs = {
            parameter: self._bound(node, parameter, value)
            for parameter, value in arguments.items()
            if value is not None
        }
        outputs = {var.name: mil.tensor_type(var.dtype, var.shape) for var in results}
        mil.add_operation(self.block, op_type, inputs, outputs, blocks)
        self.count(op_type, node.layer)

    def variable(self, user: Node, like: TensorType) -> Var:
        """A new variable, in the precision of the node that makes or takes it."""
        dtype = self.dtype(placeholder(like.shape, like.dtype), user)
        return Var(self.namer.for_node(user), dtype, like.shape)

    def results(self, node: Node) -> Sequence[Var]:
        """A variable for each element of the node's tuple."""
        self.parts[node] = [self.variable(node, part) for part in node.type.parts]
        return self.parts[node]

    def _append(self, op_type: str, inputs: dict[str, Sequence[str]], result: Var) -> None:
        value_type = mil.tensor_type(result.dtype, result.shape)
        mil.add_operation(self.block, op_type, inputs, {result.name: value_type})
        self.count(op_type)

    def _bound(self, user: Node, parameter: str, value: Argument) -> Sequence[str]:
        if isinstance(value, Var):
            return [value.name]
        if isinstance(value, Node):
            return [self.var(value, self.dtype(value, user), f"{wish_of(user)}_{parameter}").name]
        if isinstance(value, float):
            return [self._literal(parameter, value, self.dtype(user.inputs[0], user))]
        if isinstance(value, str):
            return [self._literal(parameter, value, "string")]
        if isinstance(value, int):
            return [self._literal(parameter, value, "bool" if isinstance(value, bool) else "int32")]
        items: tuple[Any, ...] = tuple(value or ())
        if items and isinstance(items[0], Node | Var):
            return [self._bound(user, parameter, item)[0] for item in items]
        is_mask = bool(items) and isinstance(items[0], bool)
        return [self._literal(parameter, items, "bool" if is_mask else "int32")]

    def _literal(self, parameter: str, value: object, dtype: str) -> str:
        """Equal attribute values share one constant."""
        if (dtype, value) not in self._literals:
            if isinstance(value, str):
                encoded, shape = mil.string_value(value), ()
            else:
                array = np.asarray(value)
                if dtype.startswith("float"):
                    array = within_range(array, dtype)
                elif dtype == "int32":
                    require_int32(array)
                encoded, shape = mil.array_value(np.asarray(array, dtype)), array.shape
            self._literals[dtype, value] = self._const(parameter, dtype, shape, encoded).name
        return self._literals[dtype, value]

    def _const(self, wish: str, dtype: str, shape: Shape, value: mil.Value) -> Var:
        name = self.namer.fresh(wish)
        value_type = mil.tensor_type(dtype, shape)
        mil.add_operation(self._main, "const", {}, {name: value_type}, val=value)
        return Var(name, dtype, shape)

    def _stored(self, weights: Constant, dtype: str) -> mil.Value:
        in_blobs = ("float16", "float32") + ("int32",) * (self.ios >= 18)
        if dtype in in_blobs and weights.array.size >= _SMALLEST_BLOB:
            offset = self.blobs.add(payload(weights, dtype), dtype)
            return mil.blob_value(mil.tensor_type(dtype, weights.array.shape), offset)
        values = weights.evaluate(())
        if dtype == "int32":
            require_int32(values)
        return mil.array_value(np.asarray(values, dtype))

    def _levels(self, values: Quantized, bits: int = 8) -> mil.Value:
        array, dtype = values.array, values.array.dtype.name.replace("8", str(bits))
        data, value_type = levels_payload(values, bits), mil.tensor_type(dtype, array.shape)
        if array.size < _SMALLEST_BLOB:
            stored = {"bytes": {"values": b"".join(buffers([data]))}}
            return mil.MIL.Value(type=value_type, immediateValue={"tensor": stored})
        return mil.blob_value(value_type, self.blobs.add(data, dtype, -array.size * bits % 8))

    def _dequantized(self, values: Quantized, dtype: str, wish: str) -> Var:
        """Core ML expands these weights as it loads the model, or as it runs."""
        name = self.namer.fresh(wish)
        result = {name: mil.tensor_type(dtype, values.array.shape)}
        if values.palette is not None:
            places, tables = table_of(values)
            inputs = {"indices": [self._levels(places, 4)], "lut": [self._stored(tables, dtype)]}
            mil.add_operation(self._main, "constexpr_lut_to_dense", inputs, result)
            return Var(name, dtype, values.array.shape)
        if self.ios >= 18:
            inputs = {
                "data": [self._levels(values, values.bits)],
                "scale": [self._stored(Constant(values.scale), dtype)],
            }
            if values.zero_point.any():
                inputs["offset"] = [
                    self._levels(replace(values, array=values.zero_point), values.bits)
                ]
            mil.add_operation(self._main, "constexpr_blockwise_shift_scale", inputs, result)
            return Var(name, dtype, values.array.shape)
        axis = int(np.argmax(values.scale.shape))
        values, shape = (values.per_channel(axis), (-1,)) if values.scale.size > 1 else (values, ())
        attributes = {
            "quantized_data": self._levels(values),
            "zero_point": self._levels(replace(values, array=values.zero_point.reshape(shape))),
            "scale": self._stored(Constant(values.scale.reshape(shape)), dtype),
            "axis": mil.array_value(np.array(axis, np.int32)),
        }
        mil.add_operation(self._main, "constexpr_affine_dequantize", {}, result, (), **attributes)
        return Var(name, dtype, values.array.shape)

    def integer(self, parameter: str, value: int, dtype: str) -> Var:
        """An argument that is no int32."""
        return Var(self._literal(parameter, value, dtype), dtype, ())

    def classify(self, scores: Port, top_label: str, by_label: str) -> None:
        inputs = {
            "probabilities": [self.var(scores.node, "float32", "scores").name],
            "classes": [mil.string_list_value(scores.labels)],
        }
        results = {top_label: mil.tensor_type("string", ()), by_label: mil.scores_by_label_type()}
        mil.add_operation(self.block, "classify", inputs, results)
        self.count("classify")

    def var(self, node: Node, dtype: str, wish: str) -> Var:
        """The node's value in that element type. `wish` names it if it is a constant."""
        own = self.tensors.get(node)
        if own and own.dtype == dtype:
            return own
        made = self._converted if own else self._constants
        if own and (node, dtype) not in made:
            name = self.namer.fresh(f"{own.name}_{CAST_NAMES[dtype]}")
            made[node, dtype] = self._cast(own, dtype, name)
        elif (
            (node, dtype) not in made
            and node.quantized
            and node.rank
            and first_ios(node.quantized) <= self.ios
        ):
            made[node, dtype] = self._dequantized(node.quantized, dtype, wish)
        elif (node, dtype) not in made:
            made[node, dtype] = self._const(
                wish, dtype, node.shape, self._stored(node.weights, dtype)
            )
        return made[node, dtype]

    def _cast(self, source: Var, dtype: str, name: str) -> Var:
        result = Var(name, dtype, source.shape)
        to = self._literal("dtype", CAST_NAMES[dtype], "string")
        self._append("cast", {"x": [source.name], "dtype": [to]}, result)
        return result

    def read_state(self, state: Var) -> Var:
        value = state._replace(name=self.namer.fresh(f"{state.name}_value"))
        self._append("read_state", {"input": [state.name]}, value)
        return value

    def write_state(self, state: Var, node: Node) -> Var:
        """As in Apple's files, each write is followed by a read."""
        data = self.var(node, state.dtype, f"{state.name}_new")
        name = mil.string_value(self.namer.fresh(f"{state.name}_write_state"))
        inputs = {"input": [state.name], "data": [data.name]}
        mil.add_operation(self.block, "write_state", inputs, {}, name=name)
        self.count("write_state")
        return self.read_state(state)

    def touch(self, node: Node) -> None:
        """Read an input that nothing else does."""
        source = self.tensors[node]
        unused = source._replace(name=self.namer.fresh(f"{source.name}_unused"))
        self._append("identity", {"x": [source.name]}, unused)

    def expose(self, port: Port, name: str) -> None:
        """Make the variable of a model output, unless its node already has that name."""
        source = self.tensors.get(port.node) or self.var(port.node, port.dtype, f"{name}_value")
        if source.dtype != port.dtype:
            self._cast(source, port.dtype, name)
        elif source.name != name:
            self._append("identity", {"x": [source.name]}, source._replace(name=name))
