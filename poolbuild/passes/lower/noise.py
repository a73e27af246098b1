"""Random numbers for a target that has no generator, or one that starts anew at each call.

Before: y = random_uniform(n)
After:  y = hash(range(n), the draw's stream, the turns of its loops, the model's inputs) / 2**22

The hash looks its argument's two halves up in tables, and takes the difference. Every integer
in it is exact in a float.
"""

from __future__ import annotations

import hashlib
import math

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import count, largest

_HALF = 2**11
_WHOLE = _HALF * _HALF
# An input's elements are weighted by their places, which repeat after this prime.
_PLACES = 251
_LARGEST_ELEMENT = 2.0**20


def with_hashed_noise(graph: Graph, target: str, notes: list[str]) -> Graph:
    notes.append(
        f"{target} has no generator that goes on from call to call, so the model's noise "
        "follows from its inputs: the same inputs give the same noise"
    )
    entries = np.frombuffer(hashlib.shake_128(b"poolbuild").digest(8 * _HALF), "<u4") % _WHOLE
    low, high = (constant(table) for table in entries.astype(np.int64).reshape(2, _HALF))

    def mixed(x: Node) -> Node:
        return (compose.take(low, x % _HALF, 0) - compose.take(high, x // _HALF, 0)) % _WHOLE

    def joined(x: Node, more: Node | int) -> Node:
        return mixed((x - more) % _WHOLE)

    of_inputs = compose.size_vector([0])
    for port in graph.inputs:
        of_inputs = joined(of_inputs, _fingerprint(port.node))

    def rule(node: Node, _: Node) -> Node | None:
        if not isinstance(node.op, ops.Random):
            return None
        key = joined(of_inputs, node.op.stream)
        for turn in node.inputs[1:]:
            key = joined(key, compose.cast(turn, "int64") % _WHOLE)
        places = compose.arange_at_run_time(node.op.length)
        if largest(node.op.length) > _WHOLE:
            places, key = places % _WHOLE, joined(places // _WHOLE, key)
        spread = mixed(places)

        def uniform(key: Node) -> Node:
            return (compose.cast(joined(spread, key), "float32") + 0.5) / _WHOLE

        if node.op.distribution == "uniform":
            return uniform(key)
        radius = compose.unary("sqrt", compose.unary("log", uniform(key)) * -2)
        return radius * compose.unary("cos", uniform(joined(key, 1)) * math.tau)

    return graph.rewritten(rule)


def _fingerprint(x: Node) -> Node:
    """An integer that changes with any but the smallest change to the tensor."""
    flat = compose.reshape(compose.cast(x, "float32"), (count(x.shape),))
    weights = compose.cast(compose.arange_at_run_time(flat.shape[0]) % _PLACES, "float32") + 1
    finite = compose.clip(flat, -_LARGEST_ELEMENT, _LARGEST_ELEMENT)
    total = compose.reduce("sum", (finite + 1 / _PLACES) * weights, [0])
    # The digits of its logarithm depend on its own, whatever its size.
    scale = compose.unary("log", compose.unary("abs", total) + 2.0**-40)
    digits = compose.unary("floor", (scale - compose.unary("floor", scale)) * _WHOLE)
    whole = compose.cast(compose.clip(digits, 0, _WHOLE), "int64")
    # Runtimes differ in what they make of a NaN.
    return compose.binary("min", compose.binary("max", whole, 0), _WHOLE)
