"""Branches and loops, whose blocks are subgraphs. Only MNN's Module API runs them.

A subgraph sees nothing outside it, so what a block captures is passed in.
"""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node, carried
from poolbuild.ir.sizes import with_open_sizes
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder, Tensor
from poolbuild.writers.mnn.emitters.table import OPS
from poolbuild.writers.mnn.schema import DATA_TYPES, HELD_AS, Format
from poolbuild.writers.names import wish_of
from poolbuild.writers.op_table import collects_no_rows


def _parameters(out: MnnBuilder, nodes: Sequence[Node]) -> list[Tensor]:
    for x in nodes:
        dtype = DATA_TYPES[HELD_AS[x.kind]]
        described = schema.Input(dims=with_open_sizes(x.shape), dtype=dtype, dformat=Format.NCHW)
        out.tensors[x] = out.add("Input", described, [], f"{wish_of(x)}/given")
    return [out.tensors[x] for x in nodes]


def _own_tensors(out: MnnBuilder, nodes: Sequence[Node], given: Sequence[Tensor]) -> list[Tensor]:
    """A subgraph's outputs must be computed in it, and no two may be the same tensor."""
    tensors: list[Tensor] = []
    for x in nodes:
        tensor = out.tensor(x)
        if x.is_constant or tensor in given or tensor in tensors:
            tensor = out.add("Identity", None, [tensor], f"{wish_of(x)}/copy")
        tensors.append(tensor)
    return tensors


@OPS.emits(ops.If)
def if_(out: MnnBuilder, node: Node, op: ops.If) -> None:
    # For each input of the op, what the branches call it.
    aliases: dict[Node, list[str]] = {node.inputs[0]: []}
    names = []
    for block in out.blocks[node]:
        branch = out.nested()
        given = _parameters(branch, block.captured)
        for x, tensor in zip(block.captured, given, strict=True):
            aliases.setdefault(x, []).append(branch.names[tensor.number])
        branch.emit_block(block)
        names.append(branch.close("branch", given, _own_tensors(branch, block.results, given)))
    parameters = schema.IfParam(
        then_graph=names[0],
        else_graph=names[1],
        aliases_inputs=[schema.StringVec(data=each) for each in aliases.values()],
    )
    out.parts[node] = out.step_with_outputs(node, "If", parameters, list(aliases), len(op.shapes))


# MNN can stack rows, but with `shapeMutable` off every row is then the last one.
@OPS.emits(ops.Loop, when=collects_no_rows)
def loop(out: MnnBuilder, node: Node, op: ops.Loop) -> None:
    """It works as ONNX's Loop does. What the body captures is a state that never changes."""
    parts, (block,) = op.parts(node.inputs), out.blocks[node]
    body = out.nested()
    given = _parameters(body, [parts.turn, carried((), "bool"), *parts.states, *block.captured])
    body.emit_block(block)
    results = _own_tensors(body, block.results, given) + given[2 + op.states :]
    parameters = schema.WhileParam(body_graph=body.close("body", given, results))
    inputs = [*parts.before, *block.captured]
    outputs = out.step_with_outputs(node, "While", parameters, inputs, len(results) - 1)
    out.parts[node] = outputs[: op.states]
