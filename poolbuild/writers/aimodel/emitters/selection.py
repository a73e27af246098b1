"""Ops that choose elements by their values, and scatters."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed_shape, is_flexible, may_be_empty
from poolbuild.writers.aimodel import mlir
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.aimodel.emitters.movement import as_column, reshaped
from poolbuild.writers.aimodel.emitters.table import FAR, OPS


@OPS.emits(ops.ArgReduce)
def arg_reduce(out: MlirBuilder, node: Node, op: ops.ArgReduce) -> None:
    """On an iPhone, the argmax of halves is reported to be wrong, and that of fp32 right."""
    (source,) = node.inputs
    x = out.value_of(source, "float32" if source.kind == "float" else "int32")
    if op.function == "min":
        # The lowest integer has no opposite, but each has one that is 1 lower.
        x = out.binary("sub", out.literal(-(source.kind == "int"), x.dtype), x)
    out.emit(node, "cast", out.step("argmax", node.shape, x, out.literal(op.axis), dtype="uint32"))


@OPS.emits(ops.TopK)
def top_k(out: MlirBuilder, node: Node, op: ops.TopK) -> None:
    x, axis, true = out[node.inputs[0]], out.literal(1), out.literal(True, "bool")
    shape = node.type.parts[0].shape
    order = out.step("argsort", x.shape, x, axis, true, true, dtype="int32")
    if isinstance(op.k, int):
        stops = out.literal([FAR, op.k])
    else:
        k = reshaped(out, out[node.inputs[1]], (1,))
        stops = out.step("concat", (2,), out.literal(0), out.literal([FAR]), k)
    positions = out.step("slice", shape, order, out.literal([0, 0]), stops, out.literal([1, 1]))
    out.parts[node] = out.step("gather_along_axis", shape, x, positions, axis), positions


@OPS.emits(ops.NonZero)
def non_zero(out: MlirBuilder, node: Node, op: ops.NonZero) -> None:
    column = out.step("non_zero", (op.length, 1), node.inputs[0], dtype="int32")
    out.emit(node, "shrink_dims", column, out.literal([1]))


def _has_updates(scatter: Node) -> bool:
    return not may_be_empty(scatter.inputs[1].shape)


@OPS.emits(ops.Scatter, when=lambda node, op: op.mode == "update" and _has_updates(node))
def scatter(out: MlirBuilder, node: Node, op: ops.Scatter) -> None:
    """Its block gives an element's new value from the old one and the update."""
    operands = [out[node.inputs[0]], as_column(out, node.inputs[1]), out[node.inputs[2]]]
    old, new = (out.new_value(operands[0].dtype, ()) for _ in range(2))
    block = mlir.region([old, new], [mlir.operation("yield", [new])])
    result = out.new_value(operands[0].dtype, node.shape)
    out.add("scatter_nd", operands, [result], regions=[block])
    out.finish(node, result)


@OPS.emits(ops.Scatter, when=lambda node, op: op.mode in ("add", "mul") and _has_updates(node))
def combining_scatter(out: MlirBuilder, node: Node, op: ops.Scatter) -> None:
    x, indices, rows = (out[each] for each in node.inputs)
    column = reshaped(out, indices, (*indices.shape, *[1] * (node.rank - 1)))
    places = out.spread(column, [rows])
    mode = f"scatter_mode = #coreai.scatter_mode<{op.mode}>"
    out.emit(node, "scatter_along_axis", x, places, rows, out.literal(0), properties=mode)


@OPS.emits(ops.WriteSlice, when=lambda node, op: not is_flexible(node.inputs[1].shape))
def write_slice(out: MlirBuilder, node: Node, op: ops.WriteSlice) -> None:
    x, part, start = node.inputs
    on_axis = out.literal([int(axis == op.axis) for axis in range(node.rank)])
    begin = out.binary("mul", on_axis, out.value_of(start, "int32"))
    end = out.binary("add", begin, out.literal(fixed_shape(part.shape)))
    out.emit(node, "slice_update", x, begin, end, out.literal([1] * node.rank), part)
