"""The table of emitters, and what several of them share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from poolbuild.ir.sizes import Size
from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.mlmodel.builder import NetworkBuilder
from poolbuild.writers.op_table import OpTable

OPS: OpTable[NetworkBuilder] = OpTable()
POOLS = PoolForms(spatial_ranks=(2, 3), lp_ranks=(2,))


def borders(pairs: Sequence[tuple[Size, Size]]) -> dict[str, Any]:
    return {"borderAmounts": [{"startEdgeSize": a, "endEdgeSize": b} for a, b in pairs]}
