"""The bitwise ops. All follow from a bitwise and, or from arithmetic that wraps around."""

from __future__ import annotations

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir.compose import binary, cast, opposite, take, where
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import NARROW_INTEGERS
from poolbuild.readers.common.data_sizes import broadcastable
from poolbuild.readers.onnx.registry import Call, reads

# A shift goes in steps, so that no divisor needs more than 32 bits.
_LONGEST_STEP = 16


def _require_integers(x: Node) -> None:
    if x.kind != "int":
        raise mismatch(f"it takes integers, and is given {x.kind} elements")


@reads("BitwiseNot", since=18)
def bitwise_not(call: Call, x: Node) -> Node:
    _require_integers(x)
    return opposite(x)


@reads("BitwiseAnd", "BitwiseOr", "BitwiseXor", since=18)
def bitwise(call: Call, a: Node, b: Node) -> Node:
    a, b = broadcastable(call, a, b)
    common = binary("bitwise_and", a, b)
    if call.op_type == "BitwiseAnd":
        return common
    either = a - common + b
    return either if call.op_type == "BitwiseOr" else either - common


@reads("BitShift", since=11)
def bit_shift(call: Call, x: Node, places: Node, *, direction: str) -> Node:
    """An amount that is negative or too large shifts every bit out."""
    _require_integers(x)
    if direction not in ("LEFT", "RIGHT"):
        raise UnsupportedError(f"its direction is {direction!r}", "use LEFT or RIGHT")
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
            shifted = shifted * factor if direction == "LEFT" else shifted // factor
    return cast(shifted, x.dtype)
