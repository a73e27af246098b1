"""The operators that LiteRT's GPU would take and get wrong, and that have no better form.

Each gets a cause, and so is left to the CPU.
"""

from __future__ import annotations

import numpy as np

from poolbuild.writers.tflite.gpu import support
from poolbuild.writers.tflite.subgraph import Operator, Subgraph


def mark_what_the_gpu_gets_wrong(subgraph: Subgraph) -> None:
    is_flexible = subgraph.any_flexible(subgraph.inputs)
    for at, operator in enumerate(subgraph.operators):
        rule = _RULES.get(operator.name)
        cause = rule and rule(subgraph, operator)
        if is_flexible and not cause and not operator.cause:
            cause = taken_at_some_sizes(subgraph, operator)
        if cause:
            subgraph.operators[at] = operator._replace(cause=cause)


def update_of_a_row(subgraph: Subgraph, operator: Operator) -> str | None:
    """A cache, which has four axes and one batch, is written along a later axis."""
    shape = subgraph.open_shape(operator.inputs[0])
    is_right = len(shape) == 4 and shape[0] == 1
    return None if is_right else "the GPU would write to the first row, whichever is meant"


def reading_one_tensor_twice(subgraph: Subgraph, operator: Operator) -> str | None:
    inputs = operator.inputs
    is_repeated = any(
        x in inputs[:at] and not subgraph.is_constant(x) for at, x in enumerate(inputs)
    )
    return "it reads one tensor twice, on which the GPU would abort" if is_repeated else None


def integer_constant(subgraph: Subgraph, operator: Operator) -> str | None:
    """It reads a single number as a float, and takes any more for the second operand."""
    first = operator.inputs[0]
    if subgraph.dtype(first) != "int32":
        return None
    if any(int(np.float32(x)) != x for x in (subgraph.numbers.get(y, 0) for y in operator.inputs)):
        return "the GPU would round its constant"
    is_an_array = subgraph.is_constant(first) and first not in subgraph.numbers
    commutes = operator.name in ("ADD", "EQUAL", "MAXIMUM", "MINIMUM", "MUL")
    return "the GPU would swap its operands" if is_an_array and not commutes else None


def pad_of_the_batch(subgraph: Subgraph, operator: Operator) -> str | None:
    pairs = subgraph.literals[operator.inputs[1]]
    return "the GPU would not pad the batch" if len(pairs) == 4 and pairs[0].any() else None


def taken_at_some_sizes(subgraph: Subgraph, operator: Operator) -> str | None:
    """A resize fails if it changes which operators the GPU takes."""
    if support.has_form(subgraph, operator) or support.is_never_taken(subgraph, operator):
        return None
    is_flexible = subgraph.any_flexible(operator.inputs)
    return f"the GPU lacks this form of {operator.name}" if is_flexible else None


_RULES = {
    **dict.fromkeys(support.BINARY, integer_constant),
    "DYNAMIC_UPDATE_SLICE": update_of_a_row,
    **dict.fromkeys(("MIRROR_PAD", "PAD", "PADV2"), pad_of_the_batch),
    **dict.fromkeys(("BATCH_MATMUL", "CONV_2D", "GATHER", "SELECT_V2"), reading_one_tensor_twice),
}
