"""Branches and loops. A block reads the values around it as they are."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import ops
from poolbuild.ir.blocks import Block
from poolbuild.ir.loops import is_true
from poolbuild.ir.nodes import Node
from poolbuild.writers.aimodel import mlir
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.aimodel.emitters.table import OPS
from poolbuild.writers.aimodel.mlir import Value
from poolbuild.writers.op_table import collects_no_rows


def _results_of(out: MlirBuilder, node: Node) -> list[Value]:
    return [out.new_value(out.dtype_of(part.dtype), part.shape) for part in node.type.parts]


def _as_typed(
    out: MlirBuilder, values: Sequence[Node | Value], models: Sequence[Value]
) -> list[Value]:
    """Both sides of a block's boundary must agree on which sizes are flexible."""
    pairs = zip(map(out.__getitem__, values), models, strict=True)
    return [x if x.type == like.type else out.step("cast", like.shape, x) for x, like in pairs]


def _own_values(
    out: MlirBuilder, results: Sequence[Node], block: Block, number: Value
) -> list[Value]:
    """A block's results, with a copy of each that it didn't make for that place alone.

    Apple's compiler fails on a branch that only passes values on, and lets a loop overwrite a state
    before another has read it. It can't see through a choice on `number`, which is never negative.
    """
    values, unclaimed = [], set(block.steps)
    for x in results:
        value = out[x]
        if x not in unclaimed or x.op.moves_data or isinstance(x.op, ops.Pick):
            always, other = out.binary("greater", number, -1), out.literal(0, value.dtype)
            value = out.broadcast("where", value.dtype, always, value, other)
        unclaimed.discard(x)
        values.append(value)
    return values


@OPS.emits(ops.If)
def if_(out: MlirBuilder, node: Node, op: ops.If) -> None:
    out.parts[node] = results = _results_of(out, node)
    condition, branches = out[node.inputs[0]], []
    number = out.cast(condition, "int32")
    for block in out.blocks[node]:
        branch = out.nested()
        branch.emit_block(block)
        branch.node = node
        given = _own_values(branch, block.results, block, number)
        branch.add("yield", _as_typed(branch, given, results))
        branches.append(mlir.region((), branch.operations))
    out.add("if", [condition], results, regions=branches)


@OPS.emits(ops.Loop, when=collects_no_rows)
def loop(out: MlirBuilder, node: Node, op: ops.Loop) -> None:
    """Its variables are the turn and the states.

    To stop early, the turn jumps to the limit. With a flag for that, nested loops never end.
    """
    parts, (block,) = op.parts(node.inputs), out.blocks[node]
    limit = out[parts.limit]

    def variables() -> list[Value]:
        return [out.new_value("int32", ()), *_results_of(out, node)]

    def turn_if(within: MlirBuilder, goes_on: Node, turn: Value) -> Value:
        if is_true(goes_on):
            return turn
        return within.broadcast("where", "int32", within[goes_on], turn, limit)

    tested, results = variables(), variables()
    # Within the body, a state that grows has sizes of its own.
    given = [out.new_value(out.dtype_of(x.dtype), x.shape) for x in parts.carried]
    test, body = out.nested(), out.nested()
    test.add("condition", [test.binary("greater", limit, tested[0]), *tested])
    body.tensors.update(zip(parts.carried, given, strict=True))
    body.emit_block(block)
    body.node = node
    turn = turn_if(body, parts.goes_on, body.binary("add", given[0], 1))
    states = _own_values(body, parts.updated, block, given[0])
    body.add("yield", _as_typed(body, [turn, *states], results))
    initial = _as_typed(out, [turn_if(out, parts.starts, out.literal(0)), *parts.initial], results)
    regions = [mlir.region(tested, test.operations), mlir.region(given, body.operations)]
    out.add("while", initial, results, regions=regions)
    out.parts[node] = results[1:]
