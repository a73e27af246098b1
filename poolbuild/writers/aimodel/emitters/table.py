"""The table of emitters, and what several of them share."""

from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.op_table import OpTable

OPS: OpTable[MlirBuilder] = OpTable()
POOLS = PoolForms(spatial_ranks=(2, 3), takes_pads=False, dilation=True, counts_padding=False)
PRODUCT = "decomposable.broadcasting_batch_matmul"
# A slice stops at the edge if its end is beyond it.
FAR = 2**31 - 1
