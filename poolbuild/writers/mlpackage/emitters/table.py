"""The table of emitters, and what several of them share."""

from __future__ import annotations

from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.mlpackage.builder import Argument, MilBuilder
from poolbuild.writers.op_table import OpTable

OPS: OpTable[MilBuilder] = OpTable()
POOLS = PoolForms(spatial_ranks=(1, 2, 3), lp_ranks=(1, 2))


def unchecked_indices(out: MilBuilder) -> dict[str, Argument]:
    """The argument that gathers and scatters have from iOS 17."""
    return {"validate_indices": False if out.ios >= 17 else None}
