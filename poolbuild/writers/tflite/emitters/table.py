"""The ops that each runtime executes correctly, which are fewer than its schema lists."""

from __future__ import annotations

from collections.abc import Callable, Collection

from poolbuild.ir.nodes import Node
from poolbuild.ir.ops import Op
from poolbuild.writers.op_table import AnyOp, Emit, OpTable
from poolbuild.writers.tflite.builder import TfliteBuilder

LITERT: OpTable[TfliteBuilder] = OpTable()
ONERT: OpTable[TfliteBuilder] = OpTable()


def both_emit(
    op: type[AnyOp],
    names: Collection[str] | None = None,
    *,
    when: Callable[[Node, AnyOp], object] | None = None,
) -> Callable[[Emit], Emit]:
    return lambda emit: LITERT.emits(op, names, when=when)(ONERT.emits(op, names, when=when)(emit))


def fits(node: Node, op: Op) -> bool:
    """Most kernels stop at four axes, and so do the GPU and NPU back ends."""
    return node.rank <= 4


def numbers_fit(node: Node, op: Op) -> bool:
    return node.rank <= 4 and node.inputs[-1].kind != "bool" and node.inputs[0].kind != "bool"


def floats_fit(node: Node, op: Op) -> bool:
    return node.rank <= 4 and node.inputs[0].kind == "float"
