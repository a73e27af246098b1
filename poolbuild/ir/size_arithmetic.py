"""Folding ops on constants that hold flexible sizes, as exporters' shape arithmetic does.

Such a constant is an array of objects. Its integers are sizes, and its other elements are plain
numbers or `Derived`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir.ops import Binary, Elementwise, Gather, Op, Reduce, Where
from poolbuild.ir.ops.elementwise import COMPARISONS
from poolbuild.ir.sizes import Size, Varying, cases, largest, pointwise, smallest
from poolbuild.ir.tensors import NUMPY_TYPES, Array, Kind, kind_of


class Derived:
    """A float or a boolean that follows a flexible size, as the table of its bits."""

    __slots__ = ("bits", "kind")

    def __init__(self, kind: Kind, bits: Varying) -> None:
        self.kind = kind
        self.bits = bits

    def __float__(self) -> float:
        refuse_flexible_value()

    def __bool__(self) -> bool:
        refuse_flexible_value()


def refuse_flexible_value() -> NoReturn:
    raise UnsupportedError(
        "it computes with the size of a flexible axis", "give that axis one size in input-shapes"
    )


def kind_in(array: Array) -> Kind:
    derived = (v.kind for v in array.flat if isinstance(v, Derived))
    return next(derived, "int") if array.dtype == object else kind_of(array.dtype)


def settled(array: Array, kind: Kind) -> Array:
    """As plain numbers, unless an element still varies."""
    if array.dtype == object and any(isinstance(v, Varying | Derived) for v in array.flat):
        return array
    return array.astype(NUMPY_TYPES[kind], copy=False)


def evaluate_on_sizes(op: Op, values: Sequence[Array], kind: Kind) -> Array:
    """`kind` is the result's."""
    if isinstance(op, Gather) and values[1].dtype == object:
        refuse_flexible_value()
    if op.moves_data or (isinstance(op, Where) and values[0].dtype != object):
        return op.evaluate(values)
    if isinstance(op, Reduce) and op.function in ("sum", "prod") and kind == "int":
        return op.evaluate(values)
    if not isinstance(op, Elementwise):
        refuse_flexible_value()
    element = partial(_element, op, [kind_in(value) for value in values], kind)
    return np.asarray(np.frompyfunc(element, len(values), 1)(*values), object)


def _element(op: Op, kinds: Sequence[Kind], kind: Kind, *operands: Any) -> Any:
    if isinstance(op, Binary) and kinds[0] == "int":
        # These hold for a product of several flexible axes too, which has no one table.
        a, b = operands
        if op.function in ("add", "sub", "mul"):
            return op.evaluate([np.array(a, object), np.array(b, object)])
        if op.function == "div" and smallest(a) >= 0 and smallest(b) > 0:
            return a // b
        if op.function in COMPARISONS and (largest(a) < smallest(b) or largest(b) < smallest(a)):
            return op.evaluate([np.array(smallest(a)), np.array(smallest(b))])
    tables = list(map(_bits, operands, kinds))
    every = list(cases(*tables))
    result = op.evaluate(list(map(from_bits, np.array(every, np.int64).T, kinds)))
    encoded = result.astype(np.float32).view(np.int32) if kind == "float" else result
    by_case = dict(zip(every, encoded.astype(np.int64).tolist(), strict=True))
    bits = pointwise(lambda *case: by_case[case], *tables)
    if not isinstance(bits, Varying):
        return from_bits(np.array(bits), kind).item()
    return bits if kind == "int" else Derived(kind, bits)


def _bits(value: Any, kind: Kind) -> Size:
    if isinstance(value, Derived):
        return value.bits
    if isinstance(value, Varying):
        return value
    return int(np.float32(value).view(np.int32)) if kind == "float" else int(value)


def from_bits(bits: Array, kind: Kind) -> Array:
    if kind == "float":
        return bits.astype(np.int32).view(np.float32).astype(np.float64)
    return bits.astype(NUMPY_TYPES[kind])
