"""For each op that Core AI has, a function that emits it."""

from poolbuild.writers.aimodel.emitters import (  # noqa: F401 (they fill OPS)
    arithmetic,
    composites,
    control_flow,
    layers,
    movement,
    selection,
)
from poolbuild.writers.aimodel.emitters.table import OPS, POOLS

__all__ = ["OPS", "POOLS"]
