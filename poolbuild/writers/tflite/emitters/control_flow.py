"""Emitters of branches and loops, whose blocks are subgraphs of their own.

A subgraph sees nothing outside it, so what a block captures is passed in. There is no recurrent op
here: TFLite's keep their state from one call to the next, and can neither take nor give it.
"""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.encoding import tflite_schema as schema
from poolbuild.ir import ops
from poolbuild.ir.blocks import Block
from poolbuild.ir.loops import is_true
from poolbuild.ir.nodes import Node, carried
from poolbuild.writers.op_table import collects_no_rows
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.emitters.table import LITERT
from poolbuild.writers.tflite.gpu import LOOP


def _parameters(out: TfliteBuilder, nodes: Sequence[Node]) -> list[int]:
    tensors = [out.like("given", x.type) for x in nodes]
    out.tensors.update(zip(nodes, tensors, strict=True))
    return tensors


def block_outputs(out: TfliteBuilder, block: Block, flag: int) -> list[int]:
    """Emit a block, and give each of its results a tensor that is computed whenever it runs.

    LiteRT works out ahead of time what follows from constants and shapes, and crashes if that is
    a subgraph's output. A choice between a value and itself hides that from it.
    """
    out.emit_block(block)
    varying: set[Node] = set()
    for node in block.steps:
        reads_data = (
            x in varying or x in block.captured or x.op == ops.Carried() for x in node.inputs
        )
        if any(reads_data) and not isinstance(node.op, ops.SizeOf):
            varying.add(node)
    tensors: list[int] = []
    for x in block.results:
        if x in varying and out[x] not in tensors:
            tensors.append(out[x])
        else:
            copy = out.like("copy", x.type)
            tensors.append(out.add("SELECT_V2", (flag, out[x], out[x]), copy))
    return tensors


@LITERT.emits(ops.If)
def if_(out: TfliteBuilder, node: Node, op: ops.If) -> None:
    read = (x for block in out.blocks[node] for x in block.captured)
    captured = list(dict.fromkeys([node.inputs[0], *read]))
    branches = []
    for block in out.blocks[node]:
        branch = out.nested()
        given = _parameters(branch, captured)
        results = block_outputs(branch, block, given[0])
        branches.append(branch.close(out.namer.fresh("branch"), given, results))
    inputs = [out[x] for x in (node.inputs[0], *captured)]
    out.add_with_outputs("IF", inputs, out.results(node), blocks=tuple(branches))


@LITERT.emits(ops.Loop, when=collects_no_rows)
def loop(out: TfliteBuilder, node: Node, op: ops.Loop) -> None:
    """The variables are the states, whether to go on, the turn, and what is only passed along."""
    parts, (block,) = op.parts(node.inputs), out.blocks[node]
    passed = list(dict.fromkeys([parts.limit, *block.captured]))
    variables = [*parts.states, carried((), "bool"), parts.turn, *passed]

    # A GPU is worth calling at every turn only for a convolution.
    is_heavy = any(isinstance(x.op.core, ops.Conv | ops.ConvTranspose) for x in block.steps)
    test, body = out.nested(), out.nested()
    test.block_cause, body.block_cause = LOOP, out.block_cause if is_heavy else LOOP
    given = _parameters(test, variables)
    flag = parts.starts.type
    has_turns = test.add("LESS", (test[parts.turn], test[parts.limit]), test.like("less", flag))
    if not (is_true(parts.starts) and is_true(parts.goes_on)):
        has_turns = test.add("LOGICAL_AND", (has_turns, given[op.states]), test.like("and", flag))
    condition = test.close(out.namer.fresh("condition"), given, [has_turns])

    given = _parameters(body, variables)
    goes_on = [] if is_true(parts.goes_on) else [parts.goes_on]
    updated = block_outputs(
        body, block._replace(results=[*parts.updated, *goes_on]), given[op.states]
    )
    updated += [] if goes_on else [given[op.states]]
    turn = body.like("turn", parts.turn.type)
    updated.append(body.add("ADD", (body[parts.turn], body.literal(1)), turn, schema.AddOptions()))
    blocks = condition, body.close(out.namer.fresh("body"), given, updated + given[len(updated) :])

    inputs = [*(out[x] for x in (*parts.initial, parts.starts)), out.literal(0)]
    inputs += [out[x] for x in passed]
    unused = [out.like("unused", x.type) for x in variables[op.states :]]
    out.add_with_outputs("WHILE", inputs, [*out.results(node), *unused], blocks=blocks)
