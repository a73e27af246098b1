"""Telling when the source's own output is ill-conditioned on an input.

The phase of a silent frame, or a pitch found in noise, changes with the order of a sum. Two runs of
the source may disagree on it, so a difference there says nothing about an artifact.
"""

from __future__ import annotations

from itertools import islice

from poolbuild.ir.nodes import Node
from poolbuild.verify.judge.distance import MARGIN, Gap
from poolbuild.verify.rounding.simulation import Simulation
from poolbuild.verify.rounding.tolerances import TOLERANCES

_RUNS = 4


def is_ill_conditioned(simulation: Simulation, node: Node, gap: Gap, tolerance: float) -> bool:
    """Whether single precision alone moves the output beyond `tolerance`, and as far as the gap."""
    for noise in islice(simulation.noises(node, TOLERANCES["fp32"]), _RUNS):
        moved = (
            float(noise.max(initial=0)) / (gap.peak or 1) if gap.is_float else (noise > 0).mean()
        )
        if moved > tolerance and MARGIN * moved >= min(gap.error, 1):
            return True
    return False
