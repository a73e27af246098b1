"""Activations and arithmetic from simpler ones."""

from __future__ import annotations

import math
from collections.abc import Callable

from poolbuild.ir import causes, ops
from poolbuild.ir.compose import (
    binary,
    cast,
    clip,
    holds,
    log1p,
    on_channels,
    precise,
    series,
    unary,
    where,
)
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.functions import GELU_TANH_CUBIC, GELU_TANH_SCALE
from poolbuild.ir.sizes import broadcast
from poolbuild.passes.lower.capabilities import Capabilities

# Abramowitz and Stegun's formula 7.1.26, within 1.5e-7 of erf.
_ERF_P = 0.3275911
_ERF_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _erf(x: Node) -> Node:
    t = 1 / (unary("abs", x) * _ERF_P + 1)
    tail = series(t, _ERF_SERIES) * t * unary("exp", x * x * -1)
    return precise(_sign_of_a_number(x) * (1 - tail), x, cause=causes.SUMS)


def _gelu_tanh(x: Node) -> Node:
    # (1 + tanh(y)) / 2 is sigmoid(2y), which is 0 or 1 long before a cube could overflow.
    near = clip(x, -10, 10)
    factor = near * near * (2 * GELU_TANH_SCALE * GELU_TANH_CUBIC) + 2 * GELU_TANH_SCALE
    return x * unary("sigmoid", near * factor)


def _round_half_to_even(x: Node) -> Node:
    below = unary("floor", x)
    # Comparisons keep out the NaN that an infinity less itself is.
    past, is_odd = x - below, holds("greater", below, unary("floor", below * 0.5) * 2)
    return below + holds("greater", past, 0.5) + holds("equal", past, 0.5) * is_odd


def _softplus(x: Node, log_of_one_more: Callable[[Node], Node] = log1p) -> Node:
    return unary("relu", x) + log_of_one_more(unary("exp", unary("abs", x) * -1))


def _sign_of_a_number(x: Node) -> Node:
    return cast(binary("greater", x, 0), x.dtype) - cast(binary("less", x, 0), x.dtype)


def _sign(x: Node) -> Node:
    sign = _sign_of_a_number(x)
    return sign if x.kind == "int" else where(binary("greater_equal", x, x), sign, x)


_UNARY: dict[str, Callable[[Node], Node]] = {
    "abs": lambda x: binary("max", x, x * -1),
    "ceil": lambda x: unary("floor", x * -1) * -1,
    "erf": _erf,
    "gelu": lambda x: x * (unary("erf", x * math.sqrt(0.5)) * 0.5 + 0.5),
    "gelu_tanh": _gelu_tanh,
    "hard_swish": lambda x: x * apply(ops.HardSigmoid(1 / 6, 0.5), x),
    "neg": lambda x: x * -1,
    "not": lambda x: binary("less", cast(x, "float32"), 0.5),
    "relu": lambda x: binary("max", x, 0),
    "round": _round_half_to_even,
    "sign": _sign,
    "silu": lambda x: x * unary("sigmoid", x),
    "softplus": _softplus,
}


def written_out(node: Node) -> Node:
    """One of the functions above, from simpler ops."""
    return _UNARY[node.op.name](node.inputs[0])


def unary_from_simpler(node: Node, op: ops.Unary, target: Capabilities) -> Node | None:
    return written_out(node) if op.function in _UNARY else None


def mish_from_softplus(node: Node, op: ops.Unary, target: Capabilities) -> Node | None:
    """Times x, the digits that a small softplus loses in 1 + exp(x) are of no account."""
    if op.function != "mish":
        return None
    (x,) = node.inputs
    soft = unary("softplus", x)
    soft = soft if target.is_native(soft) else _softplus(x, lambda small: unary("log", small + 1))
    return x * unary("tanh", soft)


def logic_as_arithmetic(node: Node, op: ops.Binary, target: Capabilities) -> Node | None:
    if op.function not in ("and", "or"):
        return None
    a, b = (cast(x, "float32") for x in node.inputs)
    return binary("greater", a + b, 1.5 if op.function == "and" else 0.5)


def cast_to_bool_as_comparison(node: Node, op: ops.Cast, target: Capabilities) -> Node | None:
    return unary("not", binary("equal", node.inputs[0], 0)) if op.to == "bool" else None


def extreme_of_integers_as_choice(node: Node, op: ops.Binary, target: Capabilities) -> Node | None:
    if node.kind != "int" or op.function not in ("max", "min"):
        return None
    a, b = node.inputs
    return where(binary("greater" if op.function == "max" else "less", a, b), a, b)


def power_of_constant_as_exponential(
    node: Node, op: ops.Binary, target: Capabilities
) -> Node | None:
    base, exponent = node.inputs
    if op.function != "pow" or not base.is_constant or not (base.value > 0).all():
        return None
    return precise(unary("exp", exponent * unary("log", base)), exponent)


def choice_between_full_values(node: Node, op: ops.Where, target: Capabilities) -> Node | None:
    """For a target that takes the result's shape from the two values, and not the condition."""
    condition, a, b = node.inputs
    if node.kind == "bool" or broadcast(a.shape, b.shape) == node.shape:
        return None
    chosen = where(condition, a + cast(condition, node.dtype) * 0, b)
    return chosen if target.is_native(chosen) else None


def choice_of_integers_as_arithmetic(
    node: Node, op: ops.Where, target: Capabilities
) -> Node | None:
    if node.kind == "float":
        return None
    chosen, a, b = (cast(x, "long" if node.dtype == "long" else "int64") for x in node.inputs)
    return cast(chosen * a + (1 - chosen) * b, node.dtype)


def clip_as_max_and_min(node: Node, op: ops.Clip, target: Capabilities) -> Node:
    x = node.inputs[0]
    x = x if op.low == -math.inf else binary("max", x, op.low)
    return x if op.high == math.inf else binary("min", x, op.high)


def hard_sigmoid_as_clip(node: Node, op: ops.HardSigmoid, target: Capabilities) -> Node:
    return clip(node.inputs[0] * op.alpha + op.beta, 0, 1)


def leaky_relu_by_halves(node: Node, op: ops.LeakyRelu, target: Capabilities) -> Node:
    (x,) = node.inputs
    return unary("relu", x) + binary("min", x, 0) * op.alpha


def prelu_by_halves(node: Node, op: ops.PRelu, target: Capabilities) -> Node:
    x, slopes = node.inputs
    return unary("relu", x) + binary("min", x, 0) * on_channels(slopes, x.rank)


def elu_by_halves(node: Node, op: ops.Elu, target: Capabilities) -> Node:
    (x,) = node.inputs
    return unary("relu", x) + (unary("exp", binary("min", x, 0)) - 1) * op.alpha
