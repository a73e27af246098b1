"""Which layers leave LiteRT's GPU, and why.

LiteRT cuts a subgraph into stretches that the GPU can and can't run, and gives it the longest.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from poolbuild.ir.nodes import BETWEEN_LAYERS, Layer
from poolbuild.writers.base import OffAccelerator
from poolbuild.writers.tflite.gpu import LATE_SHAPE, LEADS_TO_THE_CPU, support
from poolbuild.writers.tflite.subgraph import Operator, Subgraph, with_blocks

_CUT_OFF = "the GPU takes only the longest stretch of ops that it has, and this is in another"


def off_the_gpu(main: Subgraph) -> Iterator[OffAccelerator]:
    for subgraph in with_blocks(main):
        causes = _causes(subgraph)
        layers = _layers(subgraph.operators) if any(causes) else ()
        for operator, layer, cause in zip(subgraph.operators, layers, causes, strict=False):
            if cause:
                yield OffAccelerator(
                    layer, operator.name, cause, is_own=cause not in (_CUT_OFF, LEADS_TO_THE_CPU)
                )


def _causes(subgraph: Subgraph) -> list[str | None]:
    """For each operator. None is one that the GPU runs."""
    operators = subgraph.operators
    if not subgraph.is_delegated:
        return [x.cause or LATE_SHAPE for x in operators]
    halves = support.halves_of(subgraph)
    declined = [support.why_declined(subgraph, x, halves) for x in operators]
    if not any(declined):
        return declined
    is_able = [
        not (why or x.outputs[0] in halves) for x, why in zip(operators, declined, strict=True)
    ]
    taken = _longest_stretch(operators, is_able)
    return [
        None if at in taken or x.outputs[0] in halves else (x.cause or why) if why else _CUT_OFF
        for at, (x, why) in enumerate(zip(operators, declined, strict=True))
    ]


def _longest_stretch(operators: Sequence[Operator], is_able: Sequence[bool]) -> set[int]:
    """The stretches alternate, and an operator is in the first of its kind that has its inputs."""
    made_in: dict[int, int] = {}
    stretches: dict[int, set[int]] = {}
    for at, operator in enumerate(operators):
        stretch = max((made_in.get(x, 0) for x in operator.inputs), default=0)
        stretch += (stretch + (is_able[at] != is_able[0])) % 2
        made_in |= dict.fromkeys(operator.outputs, stretch)
        if is_able[at]:
            stretches.setdefault(stretch, set()).add(at)
    return max((stretches[key] for key in sorted(stretches)), key=len, default=set())


def _layers(operators: Sequence[Operator]) -> list[Layer]:
    """An operator between layers counts for the next layer, or else for the last."""
    layers = [x.layer for x in operators]
    for order in (-1, 1):
        owners: dict[int, Layer] = {}
        for at in range(len(operators))[::order]:
            reads, writes = operators[at].inputs, operators[at].outputs
            known, onward = (writes, reads) if order < 0 else (reads, writes)
            if layers[at] == BETWEEN_LAYERS:
                layers[at] = next((owners[x] for x in known if x in owners), BETWEEN_LAYERS)
            if layers[at] != BETWEEN_LAYERS:
                owners |= dict.fromkeys(onward, layers[at])
    return layers
