"""Branches and loops. A block reads the values around it as they are."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import ops
from poolbuild.ir.blocks import Block
from poolbuild.ir.nodes import Node
from poolbuild.writers.aimodel import mlir
from poolbuild.writers.aimodel.emitters.table import OPS
from poolbuild.writers.aimodel.mlir import Value
from poolbuild.writers.aimodel.program import Program


def emit_block(out: Program, block: Block) -> None:
    out.inner = block.inner
    for node in block.steps:
        out.begin(node)
        OPS.emit(out, node)


def _results_of(out: Program, node: Node) -> list[Value]:
    return [out.new_value(out.dtype_of(part.kind), part.shape) for part in node.type.parts]


def _as_typed(out: Program, values: Sequence[Node | Value], models: Sequence[Value]) -> list[Value]:
    """Both sides of a block's boundary must agree on which sizes are flexible."""
    pairs = zip(map(out.__getitem__, values), models, strict=True)
    return [x if x.type == like.type else out.step("cast", like.shape, x) for x, like in pairs]


@OPS.emits(ops.Pick)
def pick(out: Program, node: Node, op: ops.Pick) -> None:
    out.finish(node, out.parts[node.inputs[0]][op.index])


@OPS.emits(ops.If)
def if_(out: Program, node: Node, op: ops.If) -> None:
    out.parts[node] = results = _results_of(out, node)
    branches = []
    for block in out.inner[node]:
        with out.nested() as operations:
            emit_block(out, block)
            out.begin(node)
            out.add("yield", _as_typed(out, block.results, results))
        branches.append(mlir.region((), operations))
    out.add("if", [out[node.inputs[0]]], results, regions=branches)


@OPS.emits(ops.Loop, when=lambda node, op: not op.parts(node.inputs).rows)
def loop(out: Program, node: Node, op: ops.Loop) -> None:
    """Its variables are the turn, whether to go on, and the states."""
    parts, (block,) = op.parts(node.inputs), out.inner[node]

    def variables() -> list[Value]:
        return [out.new_value("int32", ()), out.new_value("bool", ()), *_results_of(out, node)]

    tested, given, results = variables(), variables(), variables()
    with out.nested() as test:
        goes_on = out.binary("and", out.binary("greater", parts.limit, tested[0]), tested[1])
        out.add("condition", [goes_on, *tested])
    with out.nested() as body:
        out.values.update(zip(parts.carried, [given[0], *given[2:]], strict=True))
        emit_block(out, block)
        out.begin(node)
        following: list[Node | Value] = [
            out.binary("add", given[0], 1),
            parts.goes_on,
            *parts.updated,
        ]
        out.add("yield", _as_typed(out, following, results))
    initial = _as_typed(out, [out.literal(0), parts.starts, *parts.initial], results)
    out.add(
        "while", initial, results, regions=[mlir.region(tested, test), mlir.region(given, body)]
    )
    out.parts[node] = results[2:]
