"""Telling when the source's own output is ill-conditioned on an input.

The phase of a silent frame, or a pitch found in noise, changes with the order of a sum. Two runs of
the source may disagree on it, so a difference there says nothing about an artifact.
"""

from __future__ import annotations

from itertools import islice

from poolbuild.ir.distance import MARGIN, Gap, is_same_shape
from poolbuild.ir.graph import Port
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.rounding.simulation import Simulation
from poolbuild.verify.rounding.tolerances import TOLERANCES, Tolerances

_RUNS = 4


def is_ill_conditioned(
    trial: Trial, simulation: Simulation, output: Port, gap: Gap, limits: Tolerances
) -> bool:
    """Whether single precision alone moves the output beyond its limit, and as far as the gap."""
    if gap.error <= limits.outputs:
        return False
    node = output.node
    if trial.file:
        # A chosen input may lie exactly on a tie, which has one right answer: the one that the
        # source's runtime and the reference agree on.
        pair = simulation.exact(node), trial.expected[output.name]
        if is_same_shape(*pair) and Gap(*pair).error <= TOLERANCES["fp32"].outputs:
            return False
    for noise in islice(simulation.noises(node, TOLERANCES["fp32"]), _RUNS):
        moved = noise.max(initial=0) / (gap.peak or 1) if gap.is_float else (noise > 0).mean()
        if moved > limits.outputs and MARGIN * moved >= min(gap.error, 1):
            return True
    return False
