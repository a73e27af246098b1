"""Constants, casts and ops that pass their input on."""

from __future__ import annotations

import math

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, run_time_sizes
from poolbuild.ir.graph import Node, constant
from poolbuild.ir.size_arithmetic import Derived, from_bits, refuse_flexible_value
from poolbuild.ir.sizes import (
    Size,
    Varying,
    count,
    is_flexible,
    largest,
    mismatch,
    pointwise,
    smallest,
)
from poolbuild.ir.tensors import Kind, check_size, kind_of
from poolbuild.readers.onnx.loading import element_type
from poolbuild.readers.onnx.registry import Call, Floats, Ints, number_in, reads, sizes_in

NARROW_INTEGERS = ("int8", "uint8", "int16", "uint16")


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
    sizes = sizes_in(shape)
    fill = compose.reshape(value or compose.floats(0), ())
    if min(map(smallest, sizes), default=0) < 0:
        raise mismatch(f"its shape is {list(sizes)}")
    check_size(sizes, limits.COMPUTED_ELEMENTS)
    return run_time_sizes.expand(fill, sizes, *call.model_inputs)


@reads("Range", since=11)
def range_(call: Call, start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    first, step = number_in(start), number_in(delta)

    def length_to(stop: float) -> int:
        if not step or not math.isfinite((stop - first) / step):
            raise mismatch(f"it runs from {first} to {stop} in steps of {step}")
        return max(math.ceil((stop - first) / step), 0)

    end = compose.reshape(limit, ()).value.item()
    if isinstance(end, Derived):
        length = pointwise(
            lambda bits: length_to(from_bits(np.array(bits), end.kind).item()), end.bits
        )
    else:
        length = pointwise(length_to, end)
    check_size((length,), limits.COMPUTED_ELEMENTS)
    values = (start.value + np.arange(largest(length)) * delta.value).astype(start.value.dtype)
    return run_time_sizes.leading(values.reshape(-1), length, *call.model_inputs)


def _size_constant(sizes: tuple[Size, ...]) -> Node:
    return constant(np.array(sizes, object if is_flexible(sizes) else np.int64))


@reads("Shape", since=1, start=15, end=15)
def shape_(call: Call, x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return _size_constant(x.shape[start:end])


@reads("Size")
def size_(call: Call, x: Node) -> Node:
    return compose.reshape(_size_constant((count(x.shape),)), ())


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
    if not call.wants(1) or is_flexible(x.shape):
        return [x]
    # Nothing is dropped. Before opset 10 the mask has the data's type.
    kept = constant(np.array(True) if call.opset >= 10 else np.array(1, np.float32))
    return [x, compose.expand(kept, x.shape)]


@reads("Cast", since=6)
def cast(call: Call, x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    # The last two attributes concern only float8, which is refused.
    dtype = element_type(to)
    call.step.params = {"to": dtype}
    if x.is_constant and x.value.dtype != object and dtype not in ("float32", "float64", "int64"):
        with np.errstate(all="ignore"):
            return constant(x.value.astype(dtype))
    if x.is_constant and dtype in (*NARROW_INTEGERS, "float16"):
        refuse_flexible_value()
    if dtype in NARROW_INTEGERS and x.kind == "int":
        raise UnsupportedError(f"a cast of integers to {dtype} may wrap", "cast to int32 instead")
    return _as_kind(call, x, kind_of(dtype))


@reads("CastLike", since=15)
def cast_like(
    call: Call, x: Node, like: Node, *, saturate: int = 1, round_mode: str = "up"
) -> Node:
    return _as_kind(call, x, like.kind)


def _as_kind(call: Call, x: Node, kind: Kind) -> Node:
    sizes = x.value.flat if x.is_constant and x.weights.array.dtype == object else ()
    # An area has no one table of values, so what follows from it can't be folded.
    if kind != x.kind and any(isinstance(n, Varying) and len(n.tables) > 1 for n in sizes):
        x = run_time_sizes.at_run_time(x, *call.model_inputs)
    return compose.cast(x, kind)
