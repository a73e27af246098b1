"""Casts between a source's types, of which a graph has fewer: its one float is float32."""

from __future__ import annotations

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node, constant, exact_value, is_double, sizes_node
from poolbuild.ir.size_arithmetic import evaluate_on_sizes
from poolbuild.ir.tensors import KINDS, dtype_of
from poolbuild.readers.onnx.registry import Call


def converted(call: Call, x: Node, stored: str) -> Node:
    """`stored` is numpy's name for the type. What is known keeps the digits that it has there."""
    dtype, to_double = dtype_of(stored), stored == "float64"
    if x.is_constant and dtype == "float32" and (stored != dtype or is_double(x)):
        with np.errstate(all="ignore"):
            return constant(exact_value(x).astype(stored))
    if x.is_known and dtype == "float32" and to_double != is_double(x):
        result = x.type._replace(dtype=dtype)
        sizes = evaluate_on_sizes(
            ops.Cast(dtype), [exact_value(x)], [x.type], result, in_double=to_double
        )
        if sizes is not None:
            return sizes_node(sizes, dtype, in_double=to_double)
    if to_double and x.kind == "int":
        call.step.assembly.widening_casts.add(call.step.layer)
    result_node = compose.cast(x, dtype)
    if x.kind == "float" and KINDS[dtype] == "int" and not result_node.is_known:
        _refuse_rounded_doubles(call, x)
    return result_node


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
