"""Folding ops on tensors that hold flexible sizes, as exporters' shape arithmetic needs.

Such a tensor is an array of objects. An integer in it is a size, a boolean is a size that is 0 or
1, and a float is a plain number or a `Real`. What can't be folded is computed at run time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from poolbuild import limits
from poolbuild.ir import ops
from poolbuild.ir.reals import Real, held_as
from poolbuild.ir.sizes import (
    Size,
    Symbolic,
    count,
    fixed,
    is_positive,
    largest,
    maximum,
    minimum,
    smallest,
)
from poolbuild.ir.tensors import NARROW_INTEGERS, Array, DType, TensorType

# Shapes and lists of pads are this short. Anything longer is data.
_MOST_ELEMENTS = 4 * limits.RANK


def _sign(a: Size) -> Size:
    return is_positive(a) - is_positive(-a)


def _truncated_quotient(a: Size, b: Size) -> Size:
    b, a = (b, a) if smallest(b) > 0 else (-b, -a)
    return maximum(a, 0) // b - maximum(-a, 0) // b


_ON_INTEGERS: dict[str, Callable[..., Size]] = {
    "abs": lambda a: maximum(a, -a),
    "add": operator.add,
    "and": operator.mul,
    "div": _truncated_quotient,
    "equal": lambda a, b: 1 - is_positive(a - b) - is_positive(b - a),
    "floor_div": operator.floordiv,
    "greater": lambda a, b: is_positive(a - b),
    "greater_equal": lambda a, b: 1 - is_positive(b - a),
    "less": lambda a, b: is_positive(b - a),
    "less_equal": lambda a, b: 1 - is_positive(a - b),
    "max": maximum,
    "min": minimum,
    "mod": lambda a, b: a - a // b * b,
    "mul": operator.mul,
    "neg": operator.neg,
    "not": lambda a: 1 - a,
    "or": maximum,
    "relu": lambda a: maximum(a, 0),
    "sign": _sign,
    "sub": operator.sub,
    "where": lambda condition, a, b: b + condition * (a - b),
}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def evaluate_on_sizes(
    op: ops.Op,
    values: Sequence[Array],
    types: Sequence[TensorType],
    result: TensorType,
    *,
    in_double: bool,
) -> Array | None:
    """The op's result as an array of objects, or None if it has to be computed at run time."""
    if fixed(count(result.shape)) > _MOST_ELEMENTS or result.dtype in NARROW_INTEGERS:
        return None
    if op.moves_data and not (isinstance(op, ops.Gather) and values[1].dtype == object):
        return np.asarray(op.evaluate(values), object)
    if isinstance(op, ops.Reduce) and result.kind == "int":
        combine = np.frompyfunc(_ON_INTEGERS[_REDUCTIONS[op.function]], 2, 1)
        reduced = values[0]
        for axis in op.axes:
            reduced = combine.reduce(reduced, axis, keepdims=True)
        return reduced
    if not isinstance(op, ops.Elementwise):
        return None
    dtypes = [source.dtype for source in types]
    element = partial(element_of, op, dtypes, result.dtype, in_double=in_double)
    folded = np.asarray(np.frompyfunc(element, len(values), 1)(*values), object)
    return None if any(each is None for each in folded.flat) else folded


def element_of(
    op: ops.Op, dtypes: Sequence[DType], result: DType, *operands: Any, in_double: bool = False
) -> Any:
    """One element of an elementwise op's result, or None if it can't be folded."""
    if not any(isinstance(operand, Symbolic | Real) for operand in operands):
        pairs = zip(operands, dtypes, strict=True)
        arrays = [np.array(x, held_as(dtype, in_double=in_double)) for x, dtype in pairs]
        return op.fold(arrays, held_as(result, in_double=in_double)).item()
    if isinstance(op, ops.Where) and not isinstance(operands[0], Symbolic):
        return operands[1] if operands[0] else operands[2]
    if "float32" not in (*dtypes, result):
        return _integer(op, [n if isinstance(n, Symbolic) else int(n) for n in operands])
    real = Real(op, operands, dtypes, is_double=in_double)
    if result != "float32":
        return real.as_size()
    if op.name in ("floor", "ceil", "round") and (whole := real.as_size()) is not None:
        return element_of(ops.Cast("float32"), ["int64"], "float32", whole, in_double=in_double)
    return real.settled()


def _integer(op: ops.Op, operands: Sequence[Size]) -> Size | None:
    if isinstance(op, ops.Cast):
        return is_positive(maximum(operands[0], -operands[0])) if op.to == "bool" else operands[0]
    divides = op.name in ("div", "floor_div", "mod")
    if divides and smallest(operands[1]) <= 0 <= largest(operands[1]):
        return None
    return _ON_INTEGERS[op.name](*operands) if op.name in _ON_INTEGERS else None
