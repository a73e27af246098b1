"""Keeping a max pool behind a mask from the GPU, whose pool gives no less than -10,000."""

from __future__ import annotations

from poolbuild.ir import causes
from poolbuild.ir.graph import Graph
from poolbuild.passes.precision import keep_in_fp32
from poolbuild.writers.max_floor import masked_pools

_MAX_POOL_FLOOR = -10_000


def keep_masked_pools_on_the_cpu(graph: Graph) -> Graph:
    return keep_in_fp32(graph, set(masked_pools(graph, _MAX_POOL_FLOOR)), causes.FLOOR)
