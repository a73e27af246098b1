"""The ops that quantise and dequantise."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.tensors import dtype_of
from poolbuild.readers.common.levels import dequantize, quantize, spread
from poolbuild.readers.onnx.casts import narrowed
from poolbuild.readers.onnx.element_types import NARROW_TYPES, element_type
from poolbuild.readers.onnx.registry import MICROSOFT, Call, reads

_UINT8 = 2


def _bits(code: int | None) -> int | None:
    return NARROW_TYPES[code].bits if code in NARROW_TYPES else None


@reads("QuantizeLinear", since=10, axis=13, saturate=19, block_size=21, output_dtype=21)
@reads(f"{MICROSOFT}QuantizeLinear", since=1)
def quantize_linear(
    call: Call,
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Node:
    # Whatever the `precision`, every float is divided as a float32.
    code = output_dtype or call.narrow_type(2) or _UINT8
    dtype = dtype_of(element_type(code))
    if dtype == "float32" and code in NARROW_TYPES:
        scaled = compose.cast(x, "float32") / spread(scale, x, axis, block_size)
        if zero_point and not (zero_point.is_constant and not zero_point.value.any()):
            scaled = scaled + spread(zero_point, x, axis, block_size)
        return compose.precise(narrowed(call, scaled, code, saturates=bool(saturate)), x, scale)
    levels = quantize(
        x, scale, zero_point, axis=axis, block=block_size, dtype=dtype, bits=_bits(code)
    )
    if code in NARROW_TYPES:
        call.step.assembly.narrow_types[call.outputs[0]] = code
    return levels


@reads("DequantizeLinear", since=10, axis=13, block_size=21, output_dtype=23)
@reads(f"{MICROSOFT}DequantizeLinear", since=1)
def dequantize_linear(
    call: Call,
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    if output_dtype:
        element_type(output_dtype)
    bits = max(_bits(call.narrow_type(0)) or 8, 4)
    return dequantize(x, scale, zero_point, axis=axis, block=block_size, bits=bits)


@reads("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(call: Call, x: Node) -> list[Node]:
    return compose.picks(apply(ops.DynamicQuantize(), x))
