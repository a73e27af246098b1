"""Ops that choose elements by their values, and scatters.

Apple doesn't say how a sort orders equal values, so nothing here relies on that.
"""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Symbolic, fixed_shape, is_flexible, smallest
from poolbuild.writers.mlpackage.builder import Argument, MilBuilder
from poolbuild.writers.mlpackage.emitters.table import OPS, unchecked_indices
from poolbuild.writers.op_table import is_numeric


@OPS.emits(ops.TopK, when=lambda node, op: not op.is_stable and not isinstance(op.k, Symbolic))
def top_k(out: MilBuilder, node: Node, op: ops.TopK) -> None:
    arguments: dict[str, Argument] = {
        "x": node.inputs[0],
        "k": int(node.inputs[1].value),
        "axis": 1,
        "ascending": False,
        "sort": True if out.ios >= 16 else None,
        "return_indices": True if out.ios >= 16 else None,
        "output_indices_dtype": "int32" if out.ios >= 17 else None,
    }
    out.step_with_outputs(node, "topk", out.results(node), arguments)


def _sorts_whole_rows(node: Node, op: ops.TopK) -> bool:
    return not op.is_stable and op.k == node.inputs[0].shape[1] and smallest(op.k) > 0


@OPS.emits(ops.TopK, when=_sorts_whole_rows)
def sort(out: MilBuilder, node: Node, op: ops.TopK) -> None:
    x, (values, order) = node.inputs[0], out.results(node)
    out.step_with_outputs(node, "argsort", [order], {"x": x, "axis": 1, "ascending": False})
    arguments: dict[str, Argument] = {"x": x, "indices": order, "axis": 1, **unchecked_indices(out)}
    out.step_with_outputs(node, "gather_along_axis", [values], arguments)


@OPS.emits(ops.NonZero)
def non_zero(out: MilBuilder, node: Node, op: ops.NonZero) -> None:
    column = out.step(node, "non_zero", "int32", (op.length, 1), x=node.inputs[0])
    out.emit(node, "squeeze", x=column, axes=[1])


@OPS.emits(ops.Scatter, when=is_numeric)
def scatter(out: MilBuilder, node: Node, op: ops.Scatter) -> None:
    x, indices, rows = node.inputs
    out.emit(
        node,
        "scatter",
        data=x,
        indices=indices,
        updates=rows,
        axis=0,
        mode=op.mode,
        **unchecked_indices(out),
    )


def _is_a_fixed_part(node: Node, op: ops.WriteSlice) -> bool:
    return is_numeric(node, op) and not is_flexible(node.inputs[1].shape)


@OPS.emits(ops.WriteSlice, when=_is_a_fixed_part, since=18)
def write_slice(out: MilBuilder, node: Node, op: ops.WriteSlice) -> None:
    x, part, start = node.inputs
    on_axis, bounds = [int(axis == op.axis) for axis in range(node.rank)], (node.rank,)
    begin = out.step(node, "mul", "int32", bounds, x=start, y=on_axis)
    end = out.step(node, "add", "int32", bounds, x=begin, y=fixed_shape(part.shape))
    masks = dict.fromkeys(("begin_mask", "end_mask", "squeeze_mask"), [False] * node.rank)
    stride = [1] * node.rank
    out.emit(node, "slice_update", x=x, update=part, begin=begin, end=end, stride=stride, **masks)
    if state := out.in_place.pop(node, None):
        # Later steps read the state itself, so that Core ML needn't keep a copy of it.
        out.tensors[node] = out.write_state(state, node)
