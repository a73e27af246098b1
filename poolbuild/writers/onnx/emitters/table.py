"""The table of emitters, and what several of them share."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.onnx.builder import OnnxBuilder
from poolbuild.writers.op_table import OpTable

OPS: OpTable[OnnxBuilder] = OpTable()
POOLS = PoolForms(spatial_ranks=(1, 2, 3), dilation=True, lp_ranks=(1, 2, 3), any_whole_p=True)

_RENAMED = {"greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual"}


def op_type(op: ops.Op) -> str:
    return _RENAMED.get(op.name) or op.name.title().replace("_", "")
