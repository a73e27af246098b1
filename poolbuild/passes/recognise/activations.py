"""Activations that exporters write out as arithmetic."""

from __future__ import annotations

import math

from poolbuild.ir import compose
from poolbuild.passes.recognise.patterns import Rule, call, named, number

_x = named("x")
_erf = call("erf", _x / math.sqrt(2) | _x * math.sqrt(0.5))
# Keras writes 1 + erf(x) as erfc(-x), which its reader turns into 1 - erf(-x).
_negated = call("neg", _x)
_erfc = number(1) - call(
    "erf", _negated / math.sqrt(2) | _negated * math.sqrt(0.5) | _x * -math.sqrt(0.5)
)

SILU = Rule("sigmoid", _x * call("sigmoid", _x), lambda x: compose.unary("silu", x))
GELU = Rule(
    "erf",
    _x * (_erf + 1 | _erfc) * 0.5
    | _x * ((_erf + 1) / 2)
    | _x / 2 * (_erf + 1)
    | _x * (_erf + 1) / 2
    | _x * (_erf * 0.5 + 0.5),
    lambda x: compose.unary("gelu", x),
)
