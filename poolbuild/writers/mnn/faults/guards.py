"""The ops that MNN's CPU gets wrong at some values, and what to write where those can come."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from poolbuild.ir import compose, ops
from poolbuild.ir.compose import binary, unary, where
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ranges import ORDINARY, is_weighted_sum
from poolbuild.ir.sizes import count, largest, smallest
from poolbuild.ir.tensors import EXACT_IN_FLOAT, LOWEST
from poolbuild.passes.lower.guards import Facts, Guard
from poolbuild.passes.lower.guards.floats import (
    can_be_very_low,
    carrying_nan,
    closed,
    holds_extreme,
)

# Its exp holds its argument within this, and so do its sigmoid and its softmax.
_LARGEST_EXPONENT = 87
# Its max pool starts from -2**24. Times this, no float is lower.
_POOL_FLOOR, _SHRINK = -(2.0**24), 2.0**-104
# How many floats it takes at once, from NEON to AVX-512.
_PACKS = (4, 8, 16)
# The input that each op may divide by.
_DIVISORS = {"div": 1, "floor_div": 1, "pow": 0}


class WholeProduct(ops.Binary):
    """A product of integers that keeps all of its low 32 bits. On x86, MUL goes through floats."""


def _rounds_integers(node: Node, facts: Facts) -> bool:
    if node.kind != "int":
        return False
    sizes = [facts.integers[x].magnitude for x in node.inputs]
    return (math.prod(sizes) if node.op.name == "mul" else max(sizes)) > EXACT_IN_FLOAT


def _on_whole_integers(node: Node, _: Node) -> Node:
    a, b = node.inputs[0], node.inputs[-1]
    if node.op.name == "mul":
        return apply(WholeProduct("mul"), a, b)
    b = 0 - a if node.op.name == "abs" else b
    return where(binary("less" if node.op.name == "min" else "greater", a, b), a, b)


def _exp(x: Node) -> Node:
    root = unary("exp", x * 0.5)
    return root * root


def _leaves_its_exponents(node: Node, facts: Facts) -> bool:
    low, high, _ = facts.given(node)
    return high > _LARGEST_EXPONENT or (low < -_LARGEST_EXPONENT and facts.is_watched(node))


def _is_a_watched_mask(node: Node, facts: Facts) -> bool:
    given = facts.given(node)
    return (given.magnitude > ORDINARY or given.has_nan) and facts.is_watched(node)


def _forgets_the_largest(node: Node, facts: Facts) -> bool:
    """Over a short axis that isn't the last, its softmax raises the values as they are."""
    assert isinstance(node.op, ops.Softmax)
    size, *inner = node.shape[node.op.axis :]
    is_across = smallest(size) < max(_PACKS) and largest(count(inner)) > min(_PACKS)
    return is_across and facts.given(node).magnitude > _LARGEST_EXPONENT - math.log(max(_PACKS))


def _softmax_in_steps(node: Node, raised: Callable[[Node], Node]) -> Node:
    assert isinstance(node.op, ops.Softmax)
    (x,), axes = node.inputs, [node.op.axis]
    powers = raised(x - compose.reduce("max", x, axes))
    return powers / compose.reduce("sum", powers, axes)


def _exp_of_a_mask(x: Node) -> Node:
    return where(binary("greater_equal", x, x), _exp(x), x)


def _written_out(node: Node, _: Node) -> Node:
    from poolbuild.passes.lower.rewrites.elementwise import written_out

    return written_out(node)


def _gated(node: Node, _: Node) -> Node:
    (x,) = node.inputs
    gate = closed(unary("sigmoid", x))
    return gate if node.op.name == "sigmoid" else x * gate


def _pooled_twice(node: Node, pooled: Node) -> Node:
    lowest = apply(node.op, node.inputs[0] * _SHRINK) * (1 / _SHRINK)
    result = where(binary("greater", pooled, _POOL_FLOOR), pooled, lowest)
    return compose.precise(result, *node.inputs)


def _first_extreme(node: Node, _: Node) -> Node:
    assert isinstance(node.op, ops.ArgReduce)
    return compose.arg_reduce("max", holds_extreme(node.op, node.inputs[0]), node.op.axis)


def _can_divide_by_zero(node: Node, facts: Facts) -> bool:
    """Only there does the sign of a zero show."""

    def loses_it(x: Node) -> bool:
        return x.kind != "float" or is_weighted_sum(x) or not facts.floats[x].has_zero

    users = facts.graph.users
    return any(
        user.op.name in _DIVISORS and user.inputs[_DIVISORS[user.op.name]] is x
        for x in walk([node], loses_it, lambda x: tuple(users[x]))
        for user in users[x]
    )


WHOLE_INTEGERS = Guard(("abs", "max", "min", "mul"), _rounds_integers, _on_whole_integers)
UNSIGNED_ZERO = Guard(("abs",), _can_divide_by_zero, lambda _, size: size + 0)
# Its ReLU multiplies by a slope of 0.
RELU_AS_MAX = Guard(("relu",), can_be_very_low, _written_out)
EXP_OF_HALF = Guard(("exp",), _leaves_its_exponents, lambda node, _: _exp(node.inputs[0]))
SOFTMAX_ACROSS = Guard(
    ("softmax",), _forgets_the_largest, lambda x, _: _softmax_in_steps(x, partial(unary, "exp"))
)
SOFTMAX_OF_A_MASK = Guard(
    ("softmax",), _is_a_watched_mask, lambda x, _: _softmax_in_steps(x, _exp_of_a_mask)
)
GELU_IN_STEPS = Guard(("gelu",), can_be_very_low, _written_out)
GATES_IN_STEPS = Guard(("sigmoid", "silu"), can_be_very_low, _gated)
HARD_SWISH_IN_STEPS = Guard(
    ("hard_swish",), lambda x, facts: facts.given(x).high > -LOWEST / 6, _written_out
)
SECOND_POOL = Guard(("max_pool",), can_be_very_low, _pooled_twice)
FIRST_EXTREME = Guard(
    ("arg_max", "arg_min"), lambda x, facts: facts.given(x).magnitude >= -LOWEST, _first_extreme
)
_PIECEWISE = ("abs", "clip", "leaky_relu", "max", "min", "prelu", "relu", "sign")
CARRYING_NAN = carrying_nan((*_PIECEWISE, "exp", "sigmoid", "tanh"))
