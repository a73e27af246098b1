"""The table that the other modules here fill."""

from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.aimodel.program import Program
from poolbuild.writers.base import OpTable

OPS: OpTable[Program] = OpTable()
POOLS = PoolForms(spatial_ranks=(2, 3), takes_pads=False, dilation=True, counts_padding=False)
