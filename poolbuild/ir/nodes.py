"""Nodes, and the functions that make them.

A node applies an op to the results of other nodes. It has exactly one result, so the same object
stands for both the step and its tensor. An op with several results gives a tuple, and `ops.Pick`
takes one element of it. Nodes never change: a pass makes new ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import ops
from poolbuild.ir.grids import Grid
from poolbuild.ir.reals import Real, has_doubles
from poolbuild.ir.size_arithmetic import evaluate_on_sizes
from poolbuild.ir.sizes import Shape, Symbolic, is_flexible
from poolbuild.ir.tensors import KINDS, Array, DType, Kind, TensorType, check_size, dtype_of


class Layer(NamedTuple):
    """A layer of the source model. Names can repeat; `number` doesn't."""

    number: int
    name: str
    type: str
    line: int | None = None


# Owns what serves the graph as a whole: changes of layout, and work at the ports.
BETWEEN_LAYERS = Layer(0, "", "layout change")


class Origin(NamedTuple):
    """Where a node came from. Errors, the manifest and verification all go by this."""

    # None for inputs and constants, and for a node that was just made and isn't yet claimed.
    layer: Layer | None = None
    # The source tensor that the node equals, once the node is transposed by `axes`.
    tensor: str | None = None
    axes: tuple[int, ...] | None = None
    # If half precision would make it wrong, rather than just rough: one of `causes.py`.
    precise: str = ""


_NO_ORIGIN = Origin()
_NEVER_FOLDED = (ops.Control, ops.Random, ops.Tuple)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """An op applied to other nodes. It also stands for the tensor that results."""

    op: ops.Op
    inputs: tuple[Node, ...]
    type: TensorType
    origin: Origin = _NO_ORIGIN

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def kind(self) -> Kind:
        return KINDS[self.type.dtype]

    @property
    def grid(self) -> Grid | None:
        return self.type.grid

    @property
    def layer(self) -> Layer | None:
        return self.origin.layer

    @property
    def is_constant(self) -> bool:
        return isinstance(self.op, ops.Constant)

    @property
    def is_known(self) -> bool:
        """Whether its values follow from the inputs' shapes alone."""
        return isinstance(self.op, (ops.Constant, ops.Sizes))

    @property
    def weights(self) -> ops.Constant:
        if isinstance(self.op, ops.Constant):
            return self.op
        raise ComputedValueError(self)

    @property
    def quantized(self) -> ops.Quantized | None:
        return self.op if isinstance(self.op, ops.Quantized) else None

    @property
    def value(self) -> Array:
        return self.weights.evaluate(())

    @property
    def known_value(self) -> Array:
        """Like `value`, but its elements may also be flexible sizes."""
        return self.op.array if isinstance(self.op, ops.Sizes) else self.value

    def with_inputs(self, inputs: tuple[Node, ...]) -> Node:
        return self if inputs == self.inputs else Node(self.op, inputs, self.type, self.origin)

    def with_origin(self, origin: Origin) -> Node:
        return Node(self.op, self.inputs, self.type, origin)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.type}>"

    def operand(self, other: Operand) -> Node:
        """`other` as a node with this one's element type."""
        if isinstance(other, Node):
            return other
        if isinstance(other, Symbolic):
            size = sizes_node(np.array(other, object))
            return size if self.dtype == size.dtype else apply(ops.Cast(self.dtype), size)
        return constant_of_type(np.asarray(other).astype(self.dtype), self.dtype)

    def __add__(self, other: Operand) -> Node:
        return apply(ops.Binary("add"), self, self.operand(other))

    def __sub__(self, other: Operand) -> Node:
        return apply(ops.Binary("sub"), self, self.operand(other))

    def __rsub__(self, other: float) -> Node:
        return self.operand(other) - self

    def __mul__(self, other: Operand) -> Node:
        return apply(ops.Binary("mul"), self, self.operand(other))

    def __truediv__(self, other: Operand) -> Node:
        return apply(ops.Binary("div"), self, self.operand(other))

    def __rtruediv__(self, other: float) -> Node:
        return self.operand(other) / self

    def __floordiv__(self, other: Operand) -> Node:
        return apply(ops.Binary("floor_div"), self, self.operand(other))

    def __mod__(self, other: Operand) -> Node:
        return apply(ops.Binary("mod"), self, self.operand(other))

    def __pow__(self, other: Operand) -> Node:
        return apply(ops.Binary("pow"), self, self.operand(other))


class ComputedValueError(UnsupportedError):
    """A parameter has to be a constant, and isn't."""

    def __init__(self, value: Node) -> None:
        if isinstance(value.op, ops.Sizes):
            super().__init__(
                "one of its parameters is the size of a flexible axis, and must be a constant",
                "give that axis one size in sizes or input-shapes",
            )
        else:
            super().__init__(
                "one of its parameters is computed at run time, and must be a constant",
                "export the model with that input as a constant",
            )
        self.value = value


Operand: TypeAlias = "Node | Array | Symbolic | float"


def constant(array: Array, scale: Array | None = None) -> Node:
    return node_of(ops.Constant(array, scale))


def constant_of_type(array: Array, dtype: DType) -> Node:
    """To numpy, a long is an int64 like any other."""
    return Node(ops.Constant(array), (), TensorType(array.shape, dtype))


def node_of(values: ops.Constant) -> Node:
    dtype = "float32" if isinstance(values, ops.Quantized) else dtype_of(values.array.dtype)
    return Node(values, (), TensorType(values.array.shape, dtype))


def sizes_node(array: Array, dtype: DType = "int64", *, in_double: bool = False) -> Node:
    """A node for an array of objects. It is a plain constant unless an element still varies."""
    if any(isinstance(element, Symbolic | Real) for element in array.flat):
        return Node(ops.Sizes(array, dtype), (), TensorType(array.shape, dtype))
    if KINDS[dtype] == "int":
        # Python's integers don't wrap around, as the source's do.
        array = np.asarray(array % 2**64).astype(np.uint64)
    return constant_of_type(
        array.astype(float if in_double and dtype == "float32" else dtype), dtype
    )


def placeholder(shape: Shape, dtype: DType = "float32", name: str | None = None) -> Node:
    check_size(shape)
    return Node(ops.Input(), (), TensorType(shape, dtype), Origin(tensor=name))


def carried(shape: Shape, dtype: DType) -> Node:
    return Node(ops.Carried(), (), TensorType(shape, dtype))


def apply(op: ops.Op, *inputs: Node) -> Node:
    """Check an op against its inputs and make its node, or fold it if they are all known."""
    result = op.infer([node.type for node in inputs])
    check_size(result.shape)
    if isinstance(op, ops.Pick) and isinstance(inputs[0].op, ops.Tuple):
        return inputs[0].inputs[op.index]
    can_fold = all(node.is_known for node in inputs) and not is_flexible(result.shape)
    if not can_fold or op.has_flexible_offsets or isinstance(op, _NEVER_FOLDED):
        return Node(op, inputs, result)
    if result.dtype == "tuple":
        return _folded_tuple(op, inputs, result)
    if all(node.is_constant for node in inputs):
        return _folded(op, inputs, result)
    values, in_double = list(map(exact_value, inputs)), any(map(is_double, inputs))
    folded = evaluate_on_sizes(op, values, [x.type for x in inputs], result, in_double=in_double)
    if folded is None:
        return Node(op, inputs, result)
    return sizes_node(folded, result.dtype, in_double=in_double)


def _folded(op: ops.Op, inputs: Sequence[Node], result: TensorType) -> Node:
    first = inputs[0].weights
    if isinstance(op, ops.Transpose):
        return Node(first.transposed(op.perm), (), result)
    if not op.gives_view:
        check_size(result.shape, limits.COMPUTED_ELEMENTS)
    if isinstance(first, ops.Quantized) and 0 not in result.shape:
        from poolbuild.ir.moving_levels import moved_levels

        if moved := moved_levels(op, first, [node.weights for node in inputs[1:]]):
            return node_of(moved)
    floats = [node.weights for node in inputs if node.kind == "float"]
    are_halves = all(x.array.dtype == np.float16 and x.scale is None for x in floats)
    if floats and are_halves and op.moves_data and not isinstance(op, ops.Pad):
        return constant(op.fold([node.weights.array for node in inputs], "float16"))
    if any(map(is_double, inputs)):
        stored = "float64" if result.kind == "float" else result.dtype
        return constant(op.fold([exact_value(node) for node in inputs], stored))
    return constant_of_type(op.fold([node.value for node in inputs], result.dtype), result.dtype)


def is_double(node: Node) -> bool:
    """Whether it is known, and the source has it in float64. What follows from it folds so too."""
    if isinstance(node.op, ops.Sizes):
        return has_doubles(node.op.array)
    return node.is_constant and node.weights.scale is None and node.weights.array.dtype == "float64"


def exact_value(node: Node) -> Array:
    """Like `known_value`, but a float64 keeps its digits."""
    return node.weights.array if node.is_constant and is_double(node) else node.known_value


def _folded_tuple(op: ops.Op, inputs: tuple[Node, ...], result: TensorType) -> Node:
    if not isinstance(op, ops.TopK) or not all(node.is_constant for node in inputs):
        return Node(op, inputs, result)
    return apply(ops.Tuple(), *map(constant, op.evaluate([node.value for node in inputs])))


def constant_power(node: Node) -> float | None:
    """The power to which the node raises its first input, if it does that."""
    if node.op.name == "sqrt":
        return 0.5
    if node.op.name == "mul" and node.inputs[0] is node.inputs[1]:
        return 2
    if node.op.name == "pow" and node.inputs[1].is_constant and set(node.inputs[1].shape) <= {1}:
        return float(node.inputs[1].value.item())
    return None
