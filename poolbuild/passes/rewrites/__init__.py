"""Exact rewrites of an op into simpler ones, one module per family."""

from poolbuild.passes.rewrites import (
    convolution,
    elementwise,
    flexible,
    indices,
    movement,
    normalization,
    pooling,
    ranks,
    regions,
)
from poolbuild.passes.rewrites.registry import rewrite

__all__ = [
    "convolution",
    "elementwise",
    "flexible",
    "indices",
    "movement",
    "normalization",
    "pooling",
    "ranks",
    "regions",
    "rewrite",
]
