"""Keeping LiteRT from overwriting a tensor that something else still reads.

Its own kernels reshape and do arithmetic in place. It counts the readers at the two ends of such a
chain, and not those of the tensors between.

Before: t = a + b;  y = reshape(t) * 2;  z = cast(t)       where y overwrites t
After:  t = a + b;  y = neg(neg(reshape(t))) * 2;  z = cast(t)
"""

from __future__ import annotations

import math
from collections import Counter

from poolbuild.writers.tflite.subgraph import Operator, Subgraph

_VIEWS = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_OVERWRITE = ("ADD", "DIV", "DYNAMIC_UPDATE_SLICE", "MUL", "SOFTMAX", "SUB")


def copy_shared_views(subgraph: Subgraph) -> None:
    old = subgraph.operators
    uses = Counter(x for operator in old for x in operator.inputs) + Counter(subgraph.outputs)
    makers = {x.outputs[0]: x for x in old if x.name in _VIEWS or x.name in _OVERWRITE}

    def is_view(x: int) -> bool:
        return x in makers and makers[x].name in _VIEWS and uses[x] == 1

    def is_shared(x: int, result: int) -> bool:
        if not is_view(x) or subgraph.dtype(x) == "bool":
            return False
        shapes = subgraph.open_shape(x), subgraph.open_shape(result)
        if shapes[0] == (1,) * len(shapes[0]) or math.prod(shapes[0]) != math.prod(shapes[1]):
            return False
        while is_view(x):
            x = makers[x].inputs[0]
        return x in makers and uses[x] > 1

    subgraph.operators = []
    for operator in old:
        if operator.name in _OVERWRITE:
            inputs = (
                copy_of(subgraph, x, operator) if is_shared(x, operator.outputs[0]) else x
                for x in operator.inputs
            )
            operator = operator._replace(inputs=tuple(inputs))
        subgraph.operators.append(operator)


def copy_of(subgraph: Subgraph, x: int, reader: Operator) -> int:
    """The GPU declines an op that reads one tensor twice, so floats are negated instead."""
    is_float = subgraph.dtype(x) == "float32"
    for name in ("NEG", "NEG") if is_float else ("MAXIMUM",):
        inputs, x = (x,) if is_float else (x, x), subgraph.like(x, "copy")
        copy = Operator(name, inputs, (x,), None, reader.layer, reader.cause)
        subgraph.operators.append(copy)
    return x
