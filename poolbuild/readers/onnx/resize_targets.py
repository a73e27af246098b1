"""The sizes that a resize gives, from scales or sizes that may be computed at run time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import (
    Shape,
    Size,
    fixed,
    is_flexible,
    mismatch,
)
from poolbuild.readers.common.data_sizes import run_time_sizes
from poolbuild.readers.onnx.registry import (
    Call,
    one_of,
)

# A number, or a scalar that is computed at run time.
Scale: TypeAlias = float | Node


def scales_in(node: Node) -> Sequence[Scale]:
    if node.kind != "float" or node.rank != 1 or fixed(node.shape[0]) > limits.RANK:
        raise mismatch("its scales are not a short list of floats")
    if node.is_constant:
        return tuple(map(float, node.value))
    from poolbuild.readers.common.computed_sizes import traced

    return [
        scale if isinstance(scale, float) else compose.reshape(compose.narrow(node, 0, at, 1), ())
        for at, scale in enumerate(traced(node))
    ]


def _scaled(call: Call, size: Size, scale: Scale) -> Size:
    if not isinstance(scale, Node) and not 0 < scale < 2**31:
        raise mismatch(f"a scale is {scale}")
    # In single precision, as runtimes do it: 10 * 0.7f is 7 there, and just under it in double.
    if isinstance(size, int) and not isinstance(scale, Node):
        return math.floor(np.float32(size) * np.float32(scale))
    return _whole(call, compose.cast(compose.size_scalar(size), "float32") * scale)


def _whole(call: Call, size: Node) -> Size:
    return run_time_sizes(call, compose.precise(compose.cast(size, "int64")))[0]


class Target(NamedTuple):
    """For each axis, its new size and the scale to sample it by, if that is given."""

    sizes: Shape
    scales: Sequence[Scale | None]

    @property
    def known_scales(self) -> tuple[float | None, ...]:
        return tuple(None if isinstance(scale, Node) else scale for scale in self.scales)


def target_of(
    call: Call,
    x: Node,
    axes: Sequence[int],
    scales: Sequence[Scale],
    sizes: Shape = (),
    policy: str = "stretch",
) -> Target:
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(axes):
        raise mismatch(f"it needs either scales or sizes, for {len(axes)} axes")
    given = tuple(x.shape[axis] for axis in axes)
    if sizes and one_of("policy", policy, ("stretch", "not_larger", "not_smaller")) != "stretch":
        scale, sizes = _in_proportion(
            call, given, sizes, "min" if policy == "not_larger" else "max"
        )
        scales = [scale] * len(axes)
    shape = list(x.shape)
    factors: list[Scale | None] = [None] * x.rank
    for index, axis in enumerate(axes):
        shape[axis] = sizes[index] if sizes else _scaled(call, given[index], scales[index])
        factors[axis] = scales[index] if scales else None
    return Target(tuple(shape), factors)


def _in_proportion(call: Call, given: Shape, sizes: Shape, extreme: str) -> tuple[Scale, Shape]:
    """The one scale for all axes, and the sizes that it leads to."""
    if not is_flexible(given + sizes):
        ratios = (fixed(n) / max(fixed(size), 1) for size, n in zip(given, sizes, strict=True))
        number = min(ratios) if extreme == "min" else max(ratios)
        return number, tuple(math.floor(fixed(size) * number + 0.5) for size in given)
    old, new = ([compose.floats(1).operand(n) for n in shape] for shape in (given, sizes))
    scale = functools.reduce(partial(compose.binary, extreme), map(operator.truediv, new, old))
    return scale, tuple(_whole(call, size * scale + 0.5) for size in old)
