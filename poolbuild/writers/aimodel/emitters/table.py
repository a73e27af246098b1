"""The table that the other modules here fill."""

from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.op_table import OpTable

OPS: OpTable[MlirBuilder] = OpTable()
POOLS = PoolForms(spatial_ranks=(2, 3), takes_pads=False, dilation=True, counts_padding=False)
