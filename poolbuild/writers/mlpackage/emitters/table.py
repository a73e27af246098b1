"""The table of emitters, and what several of them share."""

from __future__ import annotations

from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.base import OpTable
from poolbuild.writers.mlpackage.program import Program

OPS: OpTable[Program] = OpTable()
POOLS = PoolForms(spatial_ranks=(1, 2, 3), lp_ranks=(1, 2))
