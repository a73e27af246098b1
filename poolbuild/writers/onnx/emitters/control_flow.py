"""Branches, loops and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from poolbuild.ir import compose, ops
from poolbuild.ir.blocks import Block
from poolbuild.ir.nodes import Node, carried
from poolbuild.ir.sizes import Symbolic
from poolbuild.writers.names import wish_of
from poolbuild.writers.onnx.builder import ELEMENT_CODES, OnnxBuilder, ints
from poolbuild.writers.onnx.emitters.table import OPS


def _subgraph(out: OnnxBuilder, owner: Node, block: Block, given: Sequence[Node]) -> dict[str, Any]:
    inner = out.nested()
    inputs = [_value_info(inner.name(x), x) for x in given]
    inner.emit_block(block)
    # Each output needs a name of its own, which the subgraph itself must define.
    outputs = [_value_info(inner.step(owner, "Identity", x), x) for x in block.results]
    name = out.fresh(wish_of(owner))
    return {"name": name, "node": inner.nodes, "input": inputs, "output": outputs}


def _value_info(name: str, x: Node) -> dict[str, Any]:
    sizes = [{} if isinstance(size, Symbolic) else {"dim_value": size} for size in x.shape]
    tensor = {"elem_type": ELEMENT_CODES[x.dtype], "shape": {"dim": sizes}}
    return {"name": name, "type": {"tensor_type": tensor}}


@OPS.emits(ops.If)
def if_(out: OnnxBuilder, node: Node, op: ops.If) -> None:
    then, otherwise = (_subgraph(out, node, block, ()) for block in out.blocks[node])
    out.emit_tuple(node, "If", node.inputs[0], then_branch=then, else_branch=otherwise)


@OPS.emits(ops.Loop)
def loop(out: OnnxBuilder, node: Node, op: ops.Loop) -> None:
    parts = op.parts(node.inputs)
    given = parts.turn, carried((), "bool"), *parts.states
    body = _subgraph(out, node, out.blocks[node][0], given)
    out.emit_tuple(node, "Loop", *parts.before, body=body)


@OPS.emits(ops.Recurrent)
def recurrent(out: OnnxBuilder, node: Node, op: ops.Recurrent) -> None:
    """ONNX has an axis for the direction, which the inputs gain and the results lose."""
    x, weights, recurrence, *biases = node.inputs[:5]
    learned = (compose.stack([each]) for each in (weights, recurrence, compose.concat(biases, 0)))
    initial = [out.step(node, "Unsqueeze", state, ints([0])) for state in node.inputs[5:]]
    attributes: dict[str, Any] = {"hidden_size": recurrence.shape[1]}
    attributes |= {"direction": "reverse"} if op.is_reversed else {}
    attributes |= {"linear_before_reset": 1} if op.linear_before_reset else {}
    results = out.steps(node, op.kind.upper(), x, *learned, None, *initial, **attributes)
    for index, result in enumerate(results):
        if pick := out.picks.get((node, index)):
            out.emit(pick, "Squeeze", result, ints([0 if index else 1]))
