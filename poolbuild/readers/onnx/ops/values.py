"""Constants, casts and ops that pass their input on."""

from __future__ import annotations

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node, constant, is_double
from poolbuild.ir.sizes import (
    count,
    mismatch,
)
from poolbuild.ir.tensors import check_size, dtype_of
from poolbuild.readers.common.data_sizes import run_time_shape
from poolbuild.readers.common.parameters import number_in
from poolbuild.readers.common.shapes import range_of
from poolbuild.readers.onnx.casts import converted, narrowed, rounded_to_bfloat16
from poolbuild.readers.onnx.element_types import NARROW_TYPES, element_type, type_name
from poolbuild.readers.onnx.registry import Call, Floats, Ints, reads


@reads("Constant", since=1)
def constant_(
    call: Call,
    *,
    value: Node | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Node:
    for numbers in (value_float, value_floats):
        if numbers is not None:
            return compose.floats(numbers)
    for numbers in (value_int, value_ints):
        if numbers is not None:
            return constant(np.array(numbers, np.int64))
    if value is None:
        raise mismatch("it has no value")
    return value


@reads("ConstantOfShape", since=9)
def constant_of_shape(call: Call, shape: Node, *, value: Node | None = None) -> Node:
    sizes = run_time_shape(call, shape)
    fill = compose.reshape(value or compose.floats(0), ())
    check_size(sizes, limits.COMPUTED_ELEMENTS)
    return compose.expand(fill, sizes)


@reads("EyeLike", since=9)
def eye_like(call: Call, x: Node, *, dtype: int | None = None, k: int = 0) -> Node:
    if x.rank != 2:
        raise mismatch(f"it takes a matrix, and is given a tensor of {list(x.shape)}")
    rows, columns = (compose.along_axis(compose.arange(x.shape[a]), a, 2) for a in (0, 1))
    wanted = x.dtype if dtype is None else dtype_of(element_type(dtype))
    return compose.cast(compose.binary("equal", rows + k, columns), wanted)


@reads("Range", since=11)
def range_(call: Call, start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    return range_of(call, start, limit, delta)


@reads("Shape", since=1, start=15, end=15)
def shape_(call: Call, x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return compose.size_vector(x.shape[start:end])


@reads("Size")
def size_(call: Call, x: Node) -> Node:
    return compose.size_scalar(count(x.shape))


@reads("Identity", since=1)
def identity(call: Call, x: Node) -> Node:
    return x


@reads("Dropout")
def dropout(
    call: Call,
    x: Node,
    rate: Node | None = None,
    training_mode: Node | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Node]:
    if training_mode and number_in(training_mode) and (number_in(rate) if rate else ratio):
        raise UnsupportedError("it is in training mode", "export the model in evaluation mode")
    if not call.wants(1):
        return [x]
    # Nothing is dropped. Before opset 10 the mask has the data's type.
    kept = constant(np.array(True) if call.opset >= 10 else np.array(1, np.float32))
    return [x, compose.expand(kept, x.shape)]


@reads("Cast", since=6)
def cast(call: Call, x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    # `round_mode` concerns only FLOAT8E8M0, to which a cast is refused.
    call.step.params = {"to": type_name(to).lower() if to in NARROW_TYPES else element_type(to)}
    if to in NARROW_TYPES:
        return narrowed(call, x, to, saturates=bool(saturate))
    return converted(call, _as_last_cast(call, x), element_type(to))


@reads("CastLike", since=15)
def cast_like(
    call: Call, x: Node, like: Node, *, saturate: int = 1, round_mode: str = "up"
) -> Node:
    if code := call.narrow_type(1):
        return narrowed(call, x, code, saturates=bool(saturate))
    return converted(call, _as_last_cast(call, x), "float64" if is_double(like) else like.dtype)


def _as_last_cast(call: Call, x: Node) -> Node:
    """A cast to bfloat16 and back again is done only to round."""
    return rounded_to_bfloat16(x) if call.inputs[0] in call.step.assembly.cast_to_bfloat16 else x
