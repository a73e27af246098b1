"""Between floats and the whole numbers that stand for them, in every form that sources have.

One constant scale and 8 bits make a grid, which targets have integer kernels for. Any other form
of a computed tensor is read as plain arithmetic.
"""

from __future__ import annotations

import math

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node, apply, constant, node_of
from poolbuild.ir.sizes import count, fixed, fixed_shape, mismatch, replaced
from poolbuild.ir.tensors import NARROW_INTEGERS, Array, DType

_BYTES = ("int8", "uint8")


def quantize(
    x: Node,
    scale: Node,
    zero_point: Node | None,
    *,
    axis: int = 1,
    block: int = 0,
    dtype: DType = "uint8",
    bits: int | None = None,
) -> Node:
    """`dtype` is that of the levels if there is no zero point. `bits` may narrow their range."""
    dtype = zero_point.dtype if zero_point else dtype
    if dtype not in NARROW_INTEGERS:
        raise mismatch(f"it quantises to {dtype}, and not to integers of 4, 8 or 16 bits")
    x, bits = compose.cast(x, "float32"), bits or np.iinfo(dtype).bits
    _check_scale(scale)
    if bits == 8 and not x.is_constant and (grid := _grid(scale, zero_point, dtype)):
        return apply(ops.Quantize(grid), x)
    levels = compose.unary("round", x / spread(scale, x, axis, block))
    if zero_point:
        levels = levels + compose.cast(spread(zero_point, x, axis, block), "float32")
    lowest = 0 if dtype.startswith("u") else -(1 << (bits - 1))
    levels = compose.clip(levels, lowest, lowest + (1 << bits) - 1)
    return compose.precise(compose.cast(levels, dtype), x, scale)


def dequantize(
    x: Node, scale: Node, zero_point: Node | None, *, axis: int = 1, block: int = 0, bits: int = 8
) -> Node:
    if x.kind == "float":
        return _scaled_floats(x, scale, zero_point, axis, block)
    if x.kind != "int" or (zero_point and zero_point.dtype != x.dtype):
        other = f" and a zero point of {zero_point.dtype}" if zero_point else ""
        raise mismatch(f"it takes integers of one type, and is given {x.dtype}{other}")
    _check_scale(scale)
    are_constant = all(each.is_constant for each in (x, scale, zero_point or x))
    if are_constant and x.dtype in _BYTES and 0 not in x.shape:
        zeros = zero_point.value if zero_point else np.zeros((), x.dtype)
        scales, zeros = (_by_block(each, x, axis, block) for each in (scale.value, zeros))
        scales, zeros = np.broadcast_arrays(scales, zeros)
        return node_of(ops.Quantized(x.value, scales, zeros, bits))
    if grid := _grid(scale, zero_point, x.dtype):
        return apply(ops.Dequantize(grid), x)
    steps = compose.cast(x, "float32")
    if zero_point:
        steps = steps - compose.cast(spread(zero_point, x, axis, block), "float32")
    is_unscaled = scale.is_constant and (scale.value == 1).all()
    values = steps if is_unscaled else steps * spread(scale, x, axis, block)
    return compose.precise(values, x, scale)


def _scaled_floats(x: Node, scale: Node, zero_point: Node | None, axis: int, block: int) -> Node:
    """For float8 and float4. Weights keep their scale apart, so that they stay exact in fp16."""
    _check_scale(scale)
    if zero_point and not (zero_point.is_constant and not zero_point.value.any()):
        x = x - spread(zero_point, x, axis, block)
    factors = compose.with_rank(spread(scale, x, axis, block), x.rank)
    if x.is_constant and factors.is_constant and block <= 0:
        return node_of(x.weights.scaled(factors.value))
    return x * factors


def _check_scale(scale: Node) -> None:
    if scale.kind != "float":
        raise mismatch(f"its scale is {scale.dtype}, and must be a float")
    if scale.is_constant and not np.isfinite(scale.value).all():
        raise mismatch("one of its scales is not a number")


def _grid(scale: Node, zero_point: Node | None, dtype: DType) -> Grid | None:
    numbers = [scale, zero_point] if zero_point else [scale]
    if not all(x.is_constant and count(x.shape) == 1 for x in numbers) or scale.value.item() <= 0:
        return None
    if dtype != "int8" and dtype != "uint8":
        return None
    return Grid(scale.value.item(), zero_point.value.item() if zero_point else 0, dtype)


def _axis_and_shape(given: Node, x: Node, axis: int, block: int) -> tuple[int, tuple[int, ...]]:
    """The axis that scales vary along, and their shape with all of `x`'s axes."""
    if not -x.rank <= axis < x.rank:
        raise mismatch(f"axis {axis} is out of range for a tensor of {list(x.shape)}")
    axis %= x.rank
    if block > 0:
        wanted = shape = fixed_shape(replaced(x.shape, axis, -(-fixed(x.shape[axis]) // block)))
    else:
        wanted = (fixed(x.shape[axis]),)
        shape = fixed_shape(replaced((1,) * x.rank, axis, wanted[0]))
    if given.shape != wanted:
        raise mismatch(f"scales of {list(given.shape)} don't suit a tensor of {list(x.shape)}")
    return axis, shape


def spread(given: Node, x: Node, axis: int, block: int) -> Node:
    """Scales or zero points, shaped to broadcast over `x`."""
    if count(given.shape) == 1:
        return compose.reshape(given, ())
    axis, shape = _axis_and_shape(given, x, axis, block)
    if block > 0:
        return compose.take(given, np.arange(fixed(x.shape[axis])) // block, axis)
    return compose.reshape(given, shape)


def _by_block(given: Array, x: Node, axis: int, block: int) -> Array:
    """Scales or zero points, as `ops.Quantized` holds them."""
    if given.size == 1:
        return given.reshape((1,) * x.rank)
    axis, shape = _axis_and_shape(constant(given), x, axis, block)
    size = fixed(x.shape[axis])
    if block <= 0 or size % block == 0 or size < block:
        return given.reshape(shape)
    # The last block is short, so all are cut into parts of one length.
    return given.take(np.arange(0, size, math.gcd(size, block)) // block, axis)
