"""A forecast of the steps that leave Apple's Neural Engine. Only a device can say for certain.

It computes in half precision alone. The rest is from public reports.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import BETWEEN_LAYERS, Node
from poolbuild.ir.sizes import depends_on_data
from poolbuild.writers.base import Lowered, OffAccelerator

_LACKED = (
    ops.CumSum,
    ops.Gather,
    ops.If,
    ops.Loop,
    ops.NonMaxSuppression,
    ops.NonZero,
    ops.Random,
    ops.Recurrent,
    ops.Scatter,
    ops.TopK,
)


def off_the_neural_engine(lowered: Lowered, *, is_in_fp32: bool) -> list[OffAccelerator]:
    """`is_in_fp32` is for a file that asks for single precision throughout."""
    found: Counter[OffAccelerator] = Counter()
    for graph in lowered.program.functions.values():
        found |= Counter(_in_function(graph, lowered, is_in_fp32))
    return list(found.elements())


def _in_function(graph: Graph, lowered: Lowered, is_in_fp32: bool) -> Iterator[OffAccelerator]:
    for node in graph.nodes:
        if not node.layer or node.layer == BETWEEN_LAYERS or isinstance(node.op, ops.Pick):
            continue
        if cause := _by_its_op(node) or _by_its_precision(node, lowered, is_in_fp32):
            yield OffAccelerator(node.layer, node.op.name, cause)


def _by_its_op(node: Node) -> str | None:
    if isinstance(node.op, _LACKED):
        return f"{node.op.name} is reported to leave the Neural Engine"
    if depends_on_data(node.shape):
        return "the Neural Engine takes no size that depends on the data"
    is_whole = any(x.kind == "int" and not x.is_known for x in node.inputs)
    return "the Neural Engine has no 32-bit integers" if is_whole else None


def _by_its_precision(node: Node, lowered: Lowered, is_in_fp32: bool) -> str | None:
    if not any(x.kind == "float" for x in (node, *node.inputs)):
        return None
    cause = "the precision is fp32" if is_in_fp32 else lowered.precision.exact.get(node)
    return cause and f"it is in fp32, which the Neural Engine lacks: {cause}"
