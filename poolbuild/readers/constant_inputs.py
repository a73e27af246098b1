"""Inputs that the setting `constants` fixes, and offering that setting in an error."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from poolbuild import limits
from poolbuild.errors import ModelError, listing
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, Symbol, fixed_shape, is_flexible
from poolbuild.ir.tensors import Array, check_size
from poolbuild.jobs import Numbers, Source
from poolbuild.readers.open_axes import shown
from poolbuild.readers.remedies import constants_setting

# An input with more elements is data, which nobody would write into the settings.
_MOST_OFFERED = 16


def constant_input(
    name: str, value: Numbers, sizes: list[Size | str | None] | None, dtype: str
) -> Array:
    """`sizes` are those of the input. One number fills it, and a flat list may stand for rows."""
    array = _in_type(name, np.array(value, object), dtype)
    if sizes is None or (
        array.ndim == len(sizes)
        and all(n == own for n, own in zip(sizes, array.shape, strict=True) if isinstance(n, int))
    ):
        return array
    # An open first axis is a batch, of one.
    shape = [n if isinstance(n, Size) or axis else 1 for axis, n in enumerate(sizes)]
    known = tuple(n for n in shape if isinstance(n, int))
    if len(known) == len(shape) and not array.ndim:
        check_size(known, limits.COMPUTED_ELEMENTS)
        return np.full(known, array)
    if len(known) == len(shape) and array.shape == (math.prod(known),):
        return array.reshape(known)
    raise ModelError(
        f"constants gives {name!r} the shape {list(array.shape)}, and it has {shown(sizes)}",
        "write a list for each axis, or one number for an input whose sizes are fixed",
    )


def _in_type(name: str, given: Array, dtype: str) -> Array:
    kind = np.dtype(dtype).kind
    for number in given.flat:
        if kind == "f":
            fits = abs(number) <= float(np.finfo(dtype).max)
        else:
            low, high = (0, 1) if kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            fits = number == int(number) and low <= number <= high
        if not fits:
            raise ModelError(
                f"constants gives {name!r} the value {number}, and it takes {dtype}",
                f"give values that {dtype} can hold",
            )
    return given.astype(dtype)


def offer_of_constants(
    source: Source, values: Iterable[Node], counts: Mapping[Symbol, Node]
) -> str:
    """A remedy, if all these values follow from short inputs alone. Else it is empty."""
    nodes = walk(values, sources=Graph([], [], counts).sources)
    leaves = [x for x in nodes if isinstance(x.op, ops.Input)]
    if not leaves or not all(map(_is_a_parameter, leaves)):
        return ""
    examples = {
        x.origin.tensor or "": np.ones(fixed_shape(x.shape), x.dtype).tolist() for x in leaves
    }
    return (
        f"if your app never changes {listing(examples)}, then with your values, "
        + constants_setting(source, examples)
    )


def _is_a_parameter(x: Node) -> bool:
    is_fixed = x.origin.tensor is not None and not is_flexible(x.shape)
    return (
        is_fixed
        and math.prod(fixed_shape(x.shape)) == max(fixed_shape(x.shape), default=1) <= _MOST_OFFERED
    )
