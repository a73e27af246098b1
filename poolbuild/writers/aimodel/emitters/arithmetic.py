"""Activations, arithmetic and reductions."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import may_be_empty
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.aimodel.emitters.table import OPS
from poolbuild.writers.op_table import is_float

_FLOAT_UNARY = (
    "cos",
    "erf",
    "exp",
    "log",
    "round",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
)
_BINARY = {
    **{name: name for name in ("add", "and", "equal", "greater", "mul", "or", "pow", "sub")},
    "div": "divide",
    "floor_div": "floor_divide",
    "max": "maximum",
    "min": "minimum",
}
_SUM = "scan_op = 0 : i32"


def _has_elements(node: Node, op: ops.Op) -> bool:
    """The runtime builds these from ops that broadcast, and then fails on an empty tensor."""
    return node.kind == "float" and not may_be_empty(node.shape)


@OPS.emits(ops.Unary, _FLOAT_UNARY, when=is_float)
@OPS.emits(ops.Unary, ("relu", "silu"), when=_has_elements)
@OPS.emits(ops.Unary, ("abs", "not"))
def unary(out: MlirBuilder, node: Node, op: ops.Unary) -> None:
    out.emit(node, op.name, *node.inputs)


@OPS.emits(ops.Unary, ("floor",))
def floor(out: MlirBuilder, node: Node, op: ops.Unary) -> None:
    out.finish(node, out.binary("floor_divide", node.inputs[0], 1))


@OPS.emits(ops.Unary, ("gelu", "gelu_tanh"), when=_has_elements)
def gelu(out: MlirBuilder, node: Node, op: ops.Unary) -> None:
    form = "none" if op.name == "gelu" else "tanh"
    out.emit(node, "gelu", *node.inputs, properties=f"approximate = #coreai.approximate<{form}>")


@OPS.emits(ops.Binary, ("div",), when=lambda node, op: node.kind == "int")
def whole_quotient(out: MlirBuilder, node: Node, op: ops.Binary) -> None:
    """Apple's compiler makes x * (7 / 4) of (x * 7) / 4, for integers too. It leaves this alone."""
    a, b = node.inputs
    multiple = out.binary("sub", a, out.binary("modulo", a, b))
    out.finish(node, out.binary("floor_divide", multiple, b))


@OPS.emits(ops.Remainder)
def remainder(out: MlirBuilder, node: Node, op: ops.Remainder) -> None:
    out.finish(node, out.binary("modulo", *node.inputs))


@OPS.emits(ops.Binary, _BINARY)
def binary(out: MlirBuilder, node: Node, op: ops.Binary) -> None:
    out.finish(node, out.binary(_BINARY[op.name], *node.inputs))


@OPS.emits(ops.Binary, ("less", "less_equal", "greater_equal"))
def comparison(out: MlirBuilder, node: Node, op: ops.Binary) -> None:
    """Negating the opposite test would make it true of NaN."""
    a, b = node.inputs[::-1] if op.name.startswith("less") else node.inputs
    holds = out.binary("greater", a, b)
    out.finish(
        node, holds if op.name == "less" else out.binary("or", holds, out.binary("equal", a, b))
    )


@OPS.emits(ops.Where)
def where(out: MlirBuilder, node: Node, op: ops.Where) -> None:
    out.finish(
        node, out.broadcast("where", out.dtype_of(node.dtype), *(out[x] for x in node.inputs))
    )


@OPS.emits(ops.Cast)
def cast(out: MlirBuilder, node: Node, op: ops.Cast) -> None:
    """Apple's compiler makes one cast of two, even where the first loses something."""
    x = out[node.inputs[0]]
    if node.kind == "bool":
        out.finish(node, out.binary("not_equal", x, 0))
        return
    if (node.inputs[0].dtype, node.dtype) == ("long", "int64"):
        # Its cast saturates.
        turns = out.binary("floor_divide", out.binary("add", x, 2**31), 2**32)
        x = out.binary("sub", x, out.binary("mul", turns, 2**32))
    is_truncated = (node.inputs[0].kind, node.kind) == ("float", "int")
    out.emit(node, "cast", out.binary("sub", x, out.binary("modulo", x, 1)) if is_truncated else x)


@OPS.emits(ops.Softmax)
def softmax(out: MlirBuilder, node: Node, op: ops.Softmax) -> None:
    out.emit(node, "softmax", node.inputs[0], out.literal(op.axis))


@OPS.emits(ops.Reduce)
def reduce(out: MlirBuilder, node: Node, op: ops.Reduce) -> None:
    name = "reduce_product" if op.function == "prod" else op.name
    out.emit(node, name, node.inputs[0], out.literal(op.axes))


@OPS.emits(ops.CumSum, when=lambda node, op: not op.exclusive)
def cumsum(out: MlirBuilder, node: Node, op: ops.CumSum) -> None:
    axis, reverse = out.literal(op.axis, "uint32"), out.literal(op.reverse, "bool")
    out.emit(node, "scan", node.inputs[0], axis, reverse, properties=_SUM)


@OPS.emits(ops.FakeQuantize, when=lambda node, op: node.rank and _has_elements(node, op))
def fake_quantize(out: MlirBuilder, node: Node, op: ops.FakeQuantize) -> None:
    x, grid = out[node.inputs[0]], op.grid
    numbers = (
        out.literal(grid.scale, x.dtype),
        out.literal(grid.zero_point, grid.dtype),
        out.literal(0, x.dtype),
        out.literal(0),
    )
    out.emit(
        node, "dequantize", out.step("quantize", x.shape, x, *numbers, dtype=grid.dtype), *numbers
    )
