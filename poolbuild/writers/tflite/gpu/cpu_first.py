"""Doing first what the CPU must do to the inputs, so that the GPU gets the rest in one stretch.

LiteRT starts a stretch with every operator that the GPU could run at once. If the angles of rotary
positions then need the CPU, the first layers are cut off from the others.
"""

from __future__ import annotations

from poolbuild.writers.tflite.gpu import HEAVY, LEADS_TO_THE_CPU, support
from poolbuild.writers.tflite.subgraph import Subgraph


def put_cpu_steps_first(subgraph: Subgraph) -> None:
    operators, halves = subgraph.operators, support.halves_of(subgraph)
    # The tensors that follow from a heavy operator which the GPU can run.
    late: set[int] = set()
    is_off = []
    for x in operators:
        is_early = late.isdisjoint(x.inputs)
        is_off.append(is_early and bool(x.cause or support.why_declined(subgraph, x, halves)))
        if not is_early or (x.name in HEAVY and not is_off[-1]):
            late.update(x.outputs)
    if not late or not any(is_off):
        return
    needed: set[int] = set()
    first, rest = [], []
    for x, off in zip(reversed(operators), reversed(is_off), strict=True):
        if off or not needed.isdisjoint(x.outputs):
            needed.update(x.inputs)
            first.append(x if off or x.outputs[0] in halves else x._replace(cause=LEADS_TO_THE_CPU))
        else:
            rest.append(x)
    subgraph.operators = first[::-1] + rest[::-1]
