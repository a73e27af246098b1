"""The ops that LiteRT's CPU and onert get wrong at some values, and those that lack an int64."""

from __future__ import annotations

import math

from poolbuild.ir import causes, ops
from poolbuild.ir.compose import binary, reduce, unary, where
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count
from poolbuild.ir.tensors import LOWEST
from poolbuild.passes.lower.guards import Facts, Guard
from poolbuild.passes.lower.guards.floats import carrying_nan, keeping_infinity

_POOLS = ("average_pool", "max_pool")
_EXTREMES = ("reduce_max", "reduce_min")
_LITERT_LACKS_LONGS = ("arg_max", "arg_min", "div", "floor_div")
_ONERT_LACKS_LONGS = (ops.ArgReduce, ops.Gather, ops.Reduce, ops.Tile, ops.Transpose)


def _is_all(x: Node, *numbers: int) -> bool:
    first = x.is_constant and next(x.weights.blocks())[0]
    return x.is_constant and first in numbers and bool((x.value == first).all())


def _looks_constant(node: Node, facts: Facts) -> bool:
    """XNNPACK takes a tensor that must be 0 or 1 for a scalar, and then loses its shape."""
    a, b = node.inputs
    if node.kind != "float":
        return False
    if node.op.name == "pow":
        return _is_all(a, 0, 1) or _is_all(b, 0)
    if node.op.name == "mul":
        return _is_all(a, 0) or _is_all(b, 0)
    return a is b or (node.op.name == "div" and _is_all(a, 0))


def _is_beyond_xnnpack(node: Node, facts: Facts) -> bool:
    """Beside an open size, steps of a fixed one can be kept from it too: see `late_shapes.py`."""
    pool = node.op.core
    skips_cells = isinstance(pool, ops.Pool) and any(w.stride > w.kernel for w in pool.windows)
    return skips_cells or facts.has_open_sizes


def _broadcasts(node: Node, facts: Facts) -> bool:
    return any(x.shape != node.shape and count(x.shape) != 1 for x in node.inputs)


def _may_not_be_finite(node: Node, facts: Facts) -> bool:
    given = facts.given(node)
    return (given.has_nan or given.high > -LOWEST) and facts.is_watched(node)


def _where_finite(node: Node, result: Node) -> Node:
    (x,) = node.inputs
    return where(binary("less_equal", x, -LOWEST), result, x)


def _may_start_with_infinity(node: Node, facts: Facts) -> bool:
    return not causes.keeps_from_gpus(node.origin.precise) and facts.given(node).low == -math.inf


def _with_a_floor(node: Node, _: Node) -> Node:
    """Far enough below the row's maximum that it gets no weight."""
    assert isinstance(node.op, ops.Softmax)
    (x,) = node.inputs
    top = reduce("max", x, [node.op.axis])
    return apply(node.op, binary("max", x, top - (unary("abs", top) * 0.5 + 200)))


# LiteRT's own kernels run what XNNPACK lacks, or can't size before it runs.
LITERT_INFINITIES = (
    keeping_infinity(("pow",)),
    keeping_infinity(("add", "div", "mul", "sub", *_POOLS), _is_beyond_xnnpack),
)
LITERT_NAN = carrying_nan(("exp", "max", "min"))
LOG_OF_NO_NUMBER = Guard(("log",), _may_not_be_finite, _where_finite)
FINITE_SCORES = Guard(("softmax",), _may_start_with_infinity, _with_a_floor)
HIDDEN_CONSTANTS = Guard(
    ("div", "mul", "pow", "sub"), _looks_constant, lambda _, result: result + 2 - 2
)
ONERT_INFINITIES = (
    keeping_infinity(("div", "pow", *_POOLS, *_EXTREMES)),
    keeping_infinity(("add", "mul", "sub"), _broadcasts),
)
ONERT_NAN = carrying_nan(("gelu", "max", "min"))


def litert_takes_longs(node: Node) -> bool:
    return node.op.name not in _LITERT_LACKS_LONGS


def onert_takes_longs(node: Node) -> bool:
    return not isinstance(node.op, _ONERT_LACKS_LONGS)
