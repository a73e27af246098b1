"""The table of emitters, and what several of them share."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.base import OpTable
from poolbuild.writers.onnx.builder import GraphBuilder

OPSET = 19
OPS: OpTable[GraphBuilder] = OpTable()
# ONNX can say every pool, but OpenCV ignores `dilations` and the end pad of a 1-D layer. It also
# ignores `count_include_pad`, and counts the padding only in files that PyTorch wrote.
POOLS = PoolForms(
    spatial_ranks=(1, 2, 3),
    counts_padding=False,
    lp_ranks=(1, 2, 3),
    any_whole_p=True,
    uneven_1d_pads=False,
)


RENAMED = {"greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual", "matmul": "MatMul"}


def op_type(op: ops.Op) -> str:
    return RENAMED.get(op.name) or op.name.title().replace("_", "")
