"""Bitwise steps. All follow from a bitwise and, or from arithmetic that wraps around."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.compose import binary, cast, take, where
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import NARROW_INTEGERS
from poolbuild.readers.common.data_sizes import broadcastable
from poolbuild.readers.common.parameters import LayerCall

# A shift goes in steps, so that no divisor needs more than 32 bits.
_LONGEST_STEP = 16


def require_integers(x: Node) -> None:
    if x.kind != "int":
        raise mismatch(f"it takes integers, and is given {x.kind} elements")


def combined(call: LayerCall, how: str, a: Node, b: Node) -> Node:
    """`how` is "and", "or" or "xor"."""
    a, b = broadcastable(call, a, b)
    common = binary("bitwise_and", a, b)
    if how == "and":
        return common
    either = a - common + b
    return either if how == "or" else either - common


def shift(call: LayerCall, x: Node, places: Node, *, is_left: bool) -> Node:
    """An amount that is negative or too large shifts every bit out."""
    require_integers(x)
    x, places = broadcastable(call, x, places)
    bits = np.iinfo(x.dtype).bits
    shifted, places = (
        cast(x, "int32" if x.dtype in NARROW_INTEGERS else x.dtype),
        cast(places, "int64"),
    )
    places = where(binary("less", places, 0), places.operand(bits), places)
    step = min(bits, _LONGEST_STEP)
    powers = constant((1 << np.arange(step + 1)).astype(shifted.dtype))
    for done in range(0, bits, step):
        factor = take(powers, binary("min", binary("max", places, done), done + step) - done, 0)
        if not (done and factor.is_constant and (factor.value == 1).all()):
            shifted = shifted * factor if is_left else shifted // factor
    return cast(shifted, x.dtype)
