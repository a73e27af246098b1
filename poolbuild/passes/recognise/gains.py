"""Gains for each channel, which are gathered before they meet the large tensor.

Before: y = x + (x * n) * weight + bias, as in ConvNeXt v2's global response norm
After:  y = x * (n * weight + 1) + bias
"""

from __future__ import annotations

from poolbuild.ir.nodes import Node
from poolbuild.ir.ranges import usual_range
from poolbuild.passes.recognise.patterns import Rule, named


def _gathered(x: Node, gain: Node, weight: Node, bias: Node | None = None) -> Node | None:
    is_per_channel = weight.is_constant and gain.shape != x.shape
    # With an infinity, one form can give NaN where the other doesn't.
    if not is_per_channel or x.kind != "float" or usual_range(x).has_infinity:
        return None
    scaled = x * (gain * weight + 1)
    return scaled + bias if bias else scaled


_x = named("x")
_response = _x + _x * named("gain") * named("weight")
RESPONSE_NORM = Rule("sqrt", _response + named("bias") | _response, _gathered)
