"""Tensor types.

Inside a graph there are three element types. A source's narrower or wider ones (float16, uint8,
int32) exist only at the graph's ports.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.errors import ModelError
from poolbuild.ir.sizes import Shape, count, largest

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Kind: TypeAlias = Literal["float", "int", "bool"]

NUMPY_TYPES: dict[Kind, type[np.generic]] = {"float": np.float32, "int": np.int64, "bool": np.bool_}
# The element type of a port for which the source states none.
DTYPES: dict[Kind, str] = {"float": "float32", "int": "int64", "bool": "bool"}
# Whole numbers below this are exact in single precision.
EXACT_IN_FLOAT = 2**24
LOWEST = float(np.finfo(np.float32).min)
_KINDS: dict[str, Kind] = {"f": "float", "i": "int", "u": "int", "O": "int", "b": "bool"}


class TensorType(NamedTuple):
    shape: Shape
    kind: Kind = "float"


def kind_of(dtype: np.dtype[Any] | str) -> Kind:
    return _KINDS[np.dtype(dtype).kind]


def check_size(shape: Shape, limit: int = limits.TENSOR_ELEMENTS) -> None:
    if len(shape) > limits.RANK or largest(count(size or 1 for size in shape)) > limit:
        raise ModelError(
            f"a tensor of shape {list(shape[: limits.RANK + 1])} is beyond the limit of "
            f"{limit:,} elements and {limits.RANK} axes",
            "check this layer's parameters, or use a smaller input",
        )
