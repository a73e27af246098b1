"""Random numbers."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.writers.onnx.builder import OnnxBuilder
from poolbuild.writers.onnx.emitters.table import OPS


@OPS.emits(ops.Random)
def random(out: OnnxBuilder, node: Node, op: ops.Random) -> None:
    op_type = f"Random{op.distribution.title()}"
    seed = {} if op.seed is None else {"seed": op.seed}
    if isinstance(op.length, int):
        out.emit(node, op_type, shape=[op.length], **seed)
    else:
        out.emit(node, f"{op_type}Like", out.step(node, "ConstantOfShape", node.inputs[0]), **seed)
