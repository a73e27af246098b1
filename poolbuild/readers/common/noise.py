"""Random numbers."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.noise import Distribution
from poolbuild.ir.sizes import Shape, count, maximum, mismatch
from poolbuild.ir.tensors import check_size
from poolbuild.readers.common.parameters import LayerCall


def drawn(call: LayerCall, distribution: Distribution, shape: Shape, seed: float | None) -> Node:
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise mismatch(f"its shape is {list(shape)}")
    check_size(shape)
    # Not every generator can draw nothing.
    length, turns = maximum(count(shape), 1), call.step.assembly.turns
    # With a seed, some would draw the same at every turn.
    op = ops.Random(distribution, length, call.step.layer.number, None if turns else seed)
    draws = compose.precise(apply(op, compose.size_vector([length]), *turns))
    return compose.reshape(compose.narrow(draws, 0, 0, count(shape)), shape)
