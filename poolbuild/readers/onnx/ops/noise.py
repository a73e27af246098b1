"""Random numbers."""

from __future__ import annotations

from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import DType, dtype_of
from poolbuild.readers.common.noise import drawn
from poolbuild.readers.onnx.element_types import element_type
from poolbuild.readers.onnx.registry import Call, Ints, reads

# The uniform draws nearest to 0 and to 1 that have a Gumbel draw.
_ABOVE_ZERO, _BELOW_ONE = 2.0**-25, 1 - 2.0**-24


def _type(code: int | None, otherwise: DType) -> DType:
    return otherwise if code is None else dtype_of(element_type(code))


def _require_floats(code: int | None, like: DType = "float32") -> None:
    if _type(code, like) != "float32":
        raise mismatch(f"it draws floats, and is asked for {_type(code, like)}")


@reads("RandomNormal", since=1)
def normal(
    call: Call,
    *,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Ints,
) -> Node:
    _require_floats(dtype)
    return drawn(call, "normal", shape, seed) * scale + mean


@reads("RandomNormalLike", since=1)
def normal_like(
    call: Call,
    like: Node,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Node:
    _require_floats(dtype, like.dtype)
    return drawn(call, "normal", like.shape, seed) * scale + mean


@reads("RandomUniform", since=1)
def uniform(
    call: Call,
    *,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Ints,
) -> Node:
    _require_floats(dtype)
    return compose.precise(drawn(call, "uniform", shape, seed) * (high - low) + low)


@reads("RandomUniformLike", since=1)
def uniform_like(
    call: Call,
    like: Node,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Node:
    _require_floats(dtype, like.dtype)
    return compose.precise(drawn(call, "uniform", like.shape, seed) * (high - low) + low)


@reads("Bernoulli", since=15)
def bernoulli(
    call: Call, chances: Node, *, dtype: int | None = None, seed: float | None = None
) -> Node:
    is_one = compose.binary("less", drawn(call, "uniform", chances.shape, seed), chances)
    return compose.cast(compose.precise(is_one, chances), _type(dtype, chances.dtype))


@reads("Multinomial")
def multinomial(
    call: Call, logits: Node, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Node:
    """With Gumbel noise added to the logits, each class is the largest as often as it should be."""
    if logits.rank != 2 or sample_size < 1:
        raise mismatch(f"it can't draw {sample_size} from logits of {list(logits.shape)}")
    rows, classes = logits.shape
    draws = drawn(call, "uniform", (rows, sample_size, classes), seed)
    waits = compose.unary("log", compose.clip(draws, _ABOVE_ZERO, _BELOW_ONE)) * -1
    scores = compose.stack([logits], 1) - compose.unary("log", waits)
    chosen = compose.precise(compose.arg_reduce("max", scores, 2), logits)
    return compose.cast(compose.squeeze(chosen, [2]), _type(dtype, "int32"))
