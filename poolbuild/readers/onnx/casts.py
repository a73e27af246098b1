"""Casts between a source's types, of which a graph has fewer: its one float is float32."""

from __future__ import annotations

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node, constant, exact_value, is_double, sizes_node
from poolbuild.ir.size_arithmetic import evaluate_on_sizes
from poolbuild.ir.tensors import KINDS, dtype_of
from poolbuild.readers.onnx.element_types import BFLOAT16, NARROW_TYPES, POWERS_OF_TWO
from poolbuild.readers.onnx.registry import Call


def converted(call: Call, x: Node, stored: str) -> Node:
    """`stored` is numpy's name for the type. What is known keeps the digits that it has there."""
    dtype, to_double = dtype_of(stored), stored == "float64"
    if x.is_constant and dtype == "float32" and (stored != dtype or is_double(x)):
        with np.errstate(all="ignore"):
            return constant(exact_value(x).astype(stored))
    if x.is_known and dtype == "float32" and to_double != is_double(x):
        floats = x.type._replace(dtype=dtype)
        sizes = evaluate_on_sizes(
            ops.Cast(dtype), [exact_value(x)], [x.type], floats, in_double=to_double
        )
        if sizes is not None:
            return sizes_node(sizes, dtype, in_double=to_double)
    if to_double and x.kind == "int":
        call.step.assembly.widening_casts.add(call.step.layer)
    result = compose.cast(x, dtype)
    if x.kind == "float" and KINDS[dtype] == "int" and not result.is_known:
        _refuse_rounded_doubles(call, x)
    return result


def narrowed(call: Call, x: Node, code: int, *, saturates: bool) -> Node:
    """To a type that a graph holds in a wider one. Like float16, bfloat16 is computed in full."""
    from poolbuild.readers.onnx.small_floats import SMALL_FLOATS

    bits, held_as = NARROW_TYPES[code]
    if code == POWERS_OF_TWO:
        raise UnsupportedError("it casts to FLOAT8E8M0", "export the model with constant scales")
    if code in SMALL_FLOATS:
        y = SMALL_FLOATS[code].rounded(x, saturates=saturates)
    elif code != BFLOAT16:
        lowest = -(1 << bits - 1) if held_as == "int8" else 0
        y = compose.cast(
            (compose.cast(x, "int32") - lowest) % (1 << bits) + lowest, dtype_of(held_as)
        )
    elif x.is_constant:
        y = rounded_to_bfloat16(compose.cast(x, "float32"))
    else:
        call.step.distrust_runtime("onnxruntime rounds to bfloat16, or lacks it")
        call.step.assembly.cast_to_bfloat16.add(call.outputs[0])
        y = compose.cast(x, "float32")
    call.step.assembly.narrow_types[call.outputs[0]] = code
    return y


def rounded_to_bfloat16(x: Node) -> Node:
    if x.is_constant:
        bits = np.array(x.value).view(np.uint32)
        kept = np.asarray((bits + (bits >> 16 & 1) + 0x7FFF) & 0xFFFF0000, np.uint32)
        return constant(np.where(np.isnan(x.value), x.value, kept.view(np.float32)))
    from poolbuild.readers.onnx.small_floats import with_digits

    # What lies beyond these sizes is left as it is.
    size = compose.unary("abs", x)
    is_within = compose.binary(
        "and", compose.binary("greater", size, 2.0**-64), compose.binary("less", size, 2.0**64)
    )
    return compose.precise(compose.where(is_within, with_digits(x, 7, -64, 7), x), x)


def _refuse_rounded_doubles(call: Call, x: Node) -> None:
    """Single precision would move a count that is scaled and rounded to the next whole number."""

    def is_other_work(node: Node) -> bool:
        is_arithmetic = isinstance(node.op, ops.Elementwise) or node.op.moves_data
        return node.kind != "float" or not (is_arithmetic or node.is_known)

    casts = call.step.assembly.widening_casts
    if not casts and not any(map(is_double, x.inputs)):
        return
    for node in walk([x], is_other_work):
        if node.layer in casts or (isinstance(node.op, ops.Sizes) and is_double(node)):
            raise UnsupportedError(
                "it rounds what was computed from integers in float64, which targets lack",
                "compute that with integers in the model, or in float32",
            )
