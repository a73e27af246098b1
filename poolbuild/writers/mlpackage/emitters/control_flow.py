"""Branches, loops and the LSTM. A block reads the variables around it as they are."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import compose, ops
from poolbuild.ir.loops import is_true
from poolbuild.ir.nodes import Node
from poolbuild.writers.mlpackage.builder import Argument, MilBuilder
from poolbuild.writers.mlpackage.emitters.table import OPS
from poolbuild.writers.op_table import collects_no_rows


def _own_variables(out: MilBuilder, owner: Node, results: Sequence[Node]) -> list[str]:
    """A block's outputs are defined in it, each under a name of its own."""
    return [out.step(owner, "identity", out.dtype(x, owner), x.shape, x=x).name for x in results]


@OPS.emits(ops.If)
def if_(out: MilBuilder, node: Node, op: ops.If) -> None:
    branches = []
    for block in out.blocks[node]:
        branch = out.nested()
        branch.emit_block(block)
        branch.block.outputs.extend(_own_variables(branch, node, block.results))
        branches.append(branch.block)
    out.step_with_outputs(node, "cond", out.results(node), {"pred": node.inputs[0]}, branches)


@OPS.emits(ops.Loop, when=collects_no_rows)
def loop(out: MilBuilder, node: Node, op: ops.Loop) -> None:
    """The variables are the turn, whether to go on if that can change, and the states."""
    parts, (block,) = op.parts(node.inputs), out.blocks[node]
    may_stop = not (is_true(parts.starts) and is_true(parts.goes_on))
    first, following = ([flag] * may_stop for flag in (parts.starts, parts.goes_on))
    turn, *flag = (out.variable(node, x.type) for x in (parts.turn, *first))
    states = [out.variable(node, x.type) for x in parts.states]

    condition = out.nested()
    condition.take([turn, *flag, *states])
    has_turns = condition.step(node, "less", "bool", (), x=turn, y=parts.limit)
    if may_stop:
        has_turns = condition.step(node, "logical_and", "bool", (), x=has_turns, y=flag[0])
    condition.block.outputs.append(has_turns.name)

    body = out.nested()
    body.take([turn, *flag, *states])
    body.tensors.update(zip(parts.carried, [turn, *states], strict=True))
    body.emit_block(block)
    body.block.outputs.append(body.step(node, "add", "int32", (), x=turn, y=1).name)
    body.block.outputs.extend(_own_variables(body, node, [*following, *parts.updated]))

    results = [*(out.variable(node, x.type) for x in (parts.turn, *first)), *out.results(node)]
    initial = [compose.size_scalar(0), *first, *parts.initial]
    out.step_with_outputs(
        node, "while_loop", results, {"loop_vars": initial}, [condition.block, body.block]
    )


# Apple's converter writes a loop for PyTorch's GRU too, as the op has a different reset gate.
@OPS.emits(ops.Recurrent, ("lstm",))
def lstm(out: MilBuilder, node: Node, op: ops.Recurrent) -> None:
    x, weights, recurrence, bias, recurrent_bias, hidden, memory = node.inputs

    def in_apples_order(rows: Node) -> Node:
        takes, gives, keeps, candidate = compose.split(rows, 0, [hidden.shape[1]] * 4)
        return compose.concat([takes, keeps, gives, candidate], 0)

    arguments: dict[str, Argument] = {
        "x": x,
        "initial_h": hidden,
        "initial_c": memory,
        "weight_ih": in_apples_order(weights),
        "weight_hh": in_apples_order(recurrence),
        "bias": in_apples_order(bias + recurrent_bias),
        "direction": "reverse" if op.is_reversed else "forward",
        "output_sequence": True,
        "recurrent_activation": "sigmoid",
        "cell_activation": "tanh",
        "activation": "tanh",
    }
    out.step_with_outputs(node, "lstm", out.results(node), arguments)
