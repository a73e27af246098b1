"""Mathematical functions that phones' runtimes lack, from those that they have."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, reduce

from poolbuild.errors import UnsupportedError
from poolbuild.ir.compose import binary, log1p, precise, reshape, series, split, unary, where
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed, mismatch
from poolbuild.readers.common.arithmetic import atan
from poolbuild.readers.onnx.registry import Call, reads

# Beyond this, asinh and acosh grow as the log does, to within a millionth of their value. Its
# square still fits in half precision, in which a GPU computes.
_LARGE = 250.0
# The number of minors doubles with each row.
_LARGEST_DETERMINANT = 6


def _expm1(x: Node) -> Node:
    near_zero = x * series(x, (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1))
    return where(binary("less", unary("abs", x), 0.1), near_zero, unary("exp", x) - 1)


def _log_beyond_large(x: Node) -> Node:
    return unary("log", binary("max", x, _LARGE) / _LARGE)


def _asinh(x: Node) -> Node:
    size = unary("abs", x)
    held = binary("min", size, _LARGE)
    value = log1p(held + held * held / (unary("sqrt", held * held + 1) + 1))
    return (value + _log_beyond_large(size)) * unary("sign", x)


def _acosh(x: Node) -> Node:
    above = binary("min", x, _LARGE) - 1
    return log1p(above + unary("sqrt", above) * unary("sqrt", above + 2)) + _log_beyond_large(x)


_FUNCTIONS: dict[str, Callable[[Node], Node]] = {
    "Acos": lambda x: atan(unary("sqrt", (1 - x) / (x + 1))) * 2,
    "Acosh": _acosh,
    "Asin": lambda x: atan(x / unary("sqrt", (1 - x) * (x + 1))),
    "Asinh": _asinh,
    "Atan": atan,
    "Atanh": lambda x: (log1p(x) - log1p(x * -1)) * 0.5,
    "Cosh": lambda x: (unary("exp", x) + unary("exp", x * -1)) * 0.5,
    "Expm1": _expm1,
    "Log1p": log1p,
    "Sinh": lambda x: (_expm1(x) - _expm1(x * -1)) * 0.5,
}


@reads(*_FUNCTIONS)
def function(call: Call, x: Node) -> Node:
    return precise(_FUNCTIONS[call.op_type](x), x)


@reads("Det", since=11)
def determinant(call: Call, x: Node) -> Node:
    if x.rank < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] == 0:
        raise mismatch(f"it takes square matrices, and is given a tensor of {list(x.shape)}")
    size = fixed(x.shape[-1])
    if size > _LARGEST_DETERMINANT:
        raise UnsupportedError(
            f"its matrices have more than {_LARGEST_DETERMINANT} rows", "compute it in the app"
        )
    cells = split(reshape(x, (-1, size * size)), 1, [1] * size * size)

    @cache
    def minor(columns: tuple[int, ...]) -> Node:
        """Of these columns in as many of the last rows."""
        row = cells[(size - len(columns)) * size :]
        if len(columns) == 1:
            return row[columns[0]]
        terms = [row[n] * minor(tuple(c for c in columns if c != n)) for n in columns]
        return reduce(operator.add, terms[::2]) - reduce(operator.add, terms[1::2])

    return precise(reshape(minor(tuple(range(size))), x.shape[:-2]), x)


@reads("Tan")
def tan(call: Call, x: Node) -> Node:
    return unary("sin", x) / unary("cos", x)
