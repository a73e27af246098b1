"""Giving XNNPACK all of a flexible model's layers in the first part that it takes.

LiteRT puts every DEQUANTIZE in that part. Weights that a later part reads then have room in the
one buffer of all tensors, which is copied each time that a larger input makes it grow. Masks and
positions go back and forth between XNNPACK and LiteRT's own kernels, and so make such parts.

Before: mask = select(ids > 0);  y = layers(embed(ids), mask)
After:  x, mask = if(true, prologue)(ids);  y = layers(x, mask)
"""

from __future__ import annotations

import math

from poolbuild.encoding import tflite_schema as schema
from poolbuild.writers.tflite.gpu import HEAVY, LEADS_TO_THE_CPU, support
from poolbuild.writers.tflite.gpu.late_shapes import known_ahead, steps_behind, with_cheap_steps
from poolbuild.writers.tflite.subgraph import Operator, Subgraph

# The floats of fewer weights are copied in about a millisecond.
FEWEST_WEIGHTS = 1 << 20


def call_the_prologue(main: Subgraph) -> None:
    widened = main.widened_weights()
    is_flexible = main.any_flexible(main.inputs)
    if not is_flexible or sum(math.prod(main.shape(x)) for x in widened) < FEWEST_WEIGHTS:
        return
    copied = known_ahead(main) | widened
    # A shape or a weight is constant only in the subgraph that computes it, so both do.
    cheap = {x.outputs[0]: x for x in main.operators if x.outputs[0] in copied}
    first = [x for x in _leading_to_integers(main, copied) if x.outputs[0] not in copied]
    halves = support.halves_of(main)
    # A file that the GPU takes whole stays so.
    if not any(x.cause or support.why_declined(main, x, halves) for x in first):
        return
    placed = copied | {x.outputs[0] for x in first}
    others = [x for x in main.operators if x.outputs[0] not in placed]
    done: set[int] = set()
    rest = with_cheap_steps(others, cheap, done) + steps_behind(main.outputs, cheap, done)
    needed = {*main.outputs, *(y for x in rest for y in x.inputs)}
    results = [y for x in first for y in x.outputs if y in needed]
    steps = [
        x._replace(cause=x.cause or LEADS_TO_THE_CPU) for x in with_cheap_steps(first, cheap, set())
    ]
    name = schema.NO_DELEGATE + main.namer.fresh("prologue")
    main.operators = [main.call_of(steps, results, name), *rest]


def _leading_to_integers(main: Subgraph, known: set[int]) -> list[Operator]:
    """Those before any layer that take or give integers or flags, and those that they need."""
    late: set[int] = set()
    for x in main.operators:
        if x.name in HEAVY or x.blocks or not late.isdisjoint(x.inputs):
            late.update(x.outputs)
    needed: set[int] = set()
    found = []
    for x in reversed(main.operators):
        tensors = (y for y in (*x.inputs, *x.outputs) if y not in known and not main.is_constant(y))
        is_wanted = not needed.isdisjoint(x.outputs) or any(
            main.dtype(y) != "float32" for y in tensors
        )
        if is_wanted and late.isdisjoint(x.outputs):
            needed.update(x.inputs)
            found.append(x)
    return found[::-1]
