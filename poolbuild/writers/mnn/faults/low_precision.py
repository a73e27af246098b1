"""The steps that stay in fp32 where an app asks for low precision, which is fp16 on ARM.

MNN's fp16 back end declines any op whose result is described as quantised, even to the type
float32, and the fp32 back end then runs it. So the file describes the results of these steps so.
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, count, largest, may_be_empty, smallest
from poolbuild.ir.tensors import LARGEST_HALF
from poolbuild.writers.mnn.passes.packing import is_mean_of_planes

# A running sum in fp16 can be off by 2**-11 for each term.
_MOST_TERMS = 64


def fp32_steps(graph: Graph) -> set[Node]:
    steps = {node for node in graph.nodes if node.origin.precise or is_a_long_sum(node)}
    steps.update(compared(graph))
    return {node for node in steps if any(x.kind == "float" for x in (node, *node.inputs))}


def may_be_blank(node: Node) -> bool:
    """Whether MNN can make it by zeroing memory, from no input.

    If such a result is described, MNN holds it in bytes, and only an op that reads it gets floats.
    """
    if node.kind != "float":
        return False
    if isinstance(node.op, ops.CumSum):
        return node.op.exclusive and smallest(node.shape[node.op.axis]) <= 1
    is_filled = isinstance(node.op, ops.Pad | ops.Reduce | ops.MatMul)
    return is_filled and any(may_be_empty(x.shape) for x in node.inputs)


def is_rounded(constant: Node) -> bool:
    """Whether MNN changes it on the way to fp16, where it also clips an infinity."""
    if constant.kind != "float":
        return False
    return any(
        (block.clip(-LARGEST_HALF, LARGEST_HALF).astype(np.float16) != block).any()
        for block in constant.weights.blocks()
    )


def is_a_long_sum(node: Node) -> bool:
    """A reduction runs in fp32 anyway, unless it is written as a pool."""
    op = node.op
    terms: list[Size]
    if isinstance(op, ops.Pool):
        terms = [window.kernel for window in op.windows] if op.kind == "average" else []
    elif is_mean_of_planes(node):
        terms = list(node.inputs[0].shape[2:])
    else:
        terms = [node.shape[op.axis]] if isinstance(op, ops.CumSum) else []
    return largest(count(terms)) > _MOST_TERMS


def compared(graph: Graph) -> list[Node]:
    """Inputs and reductions are in fp32, so a copy in fp16 would no longer equal its original."""
    tests = (x for x in graph.nodes if x.op.has("compares") and x.inputs[0].kind == "float")
    return walk(tests, stop=lambda x: not _only_picks(x))


def _only_picks(node: Node) -> bool:
    op = node.op
    is_exact = op.moves_data or op.has("never_rounds") or isinstance(op, ops.Pick)
    return bool(node.inputs) and (is_exact or op.name == "max_pool")
