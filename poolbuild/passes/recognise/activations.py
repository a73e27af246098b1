"""Activations that exporters write out as arithmetic.

Before: y = x * sigmoid(x)
After:  y = silu(x)
"""

from __future__ import annotations

import math

from poolbuild.ir import compose
from poolbuild.ir.ops.functions import GELU_TANH_CUBIC, GELU_TANH_SCALE
from poolbuild.passes.recognise.patterns import Pattern, Rule, call, named, number

_x = named("x")
_erf = call("erf", _x / math.sqrt(2) | _x * math.sqrt(0.5))
# Keras writes 1 + erf(x) as erfc(-x), which its reader turns into 1 - erf(-x).
_negated = call("neg", _x)
_erfc = number(1) - call(
    "erf", _negated / math.sqrt(2) | _negated * math.sqrt(0.5) | _x * -math.sqrt(0.5)
)


def _halved_gate(curve: Pattern) -> Pattern:
    """x * (1 + curve) / 2"""
    gate = curve + 1
    return (
        _x * gate * 0.5 | _x * (gate / 2) | _x / 2 * gate | _x * gate / 2 | _x * (curve * 0.5 + 0.5)
    )


SILU = Rule("sigmoid", _x * call("sigmoid", _x), lambda x: compose.unary("silu", x))
MISH = Rule("softplus", _x * call("tanh", call("softplus", _x)), lambda x: compose.unary("mish", x))
GELU = Rule("erf", _halved_gate(_erf) | _x * _erfc * 0.5, lambda x: compose.unary("gelu", x))


_cube = _x**3 | _x * _x * _x | _x**2 * _x
_cubic_term = _cube * GELU_TANH_CUBIC | _x * _x * _x * GELU_TANH_CUBIC
_tanh = call(
    "tanh",
    (_x + _cubic_term) * GELU_TANH_SCALE
    | _x * GELU_TANH_SCALE * (_x * _x * GELU_TANH_CUBIC + 1)
    | _x * (_x * _x * (GELU_TANH_SCALE * GELU_TANH_CUBIC) + GELU_TANH_SCALE),
)
GELU_TANH = Rule("tanh", _halved_gate(_tanh), lambda x: compose.unary("gelu_tanh", x))
