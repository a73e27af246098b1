"""The table of emitters, and what several of them share."""

from __future__ import annotations

from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.mlpackage.builder import MilBuilder
from poolbuild.writers.op_table import OpTable

OPS: OpTable[MilBuilder] = OpTable()
POOLS = PoolForms(spatial_ranks=(1, 2, 3), lp_ranks=(1, 2))
