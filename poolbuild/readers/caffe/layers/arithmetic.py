"""Layers that combine tensors, or reduce one."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from poolbuild import limits
from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, count, fixed, mismatch
from poolbuild.ir.tensors import LOWEST, check_size
from poolbuild.readers.caffe.fields import (
    FILLER,
    UNUSED,
    choice,
    flag,
    integer,
    natural,
    real,
    repeated,
)
from poolbuild.readers.caffe.layers.rule import MANY, Call, Rule

_SPAN = {"axis": integer(1), "num_axes": integer(1, lowest=-1), "filler": FILLER}


def _require_same_shape(first: Node, *others: Node) -> None:
    for other in others:
        if other.shape != first.shape:
            raise mismatch(
                f"its inputs {list(first.shape)} and {list(other.shape)} differ in shape"
            )


def _eltwise(call: Call) -> Node:
    _require_same_shape(*call.bottoms)
    operation, coefficients = call.params["operation"], call.params["coeff"]
    if coefficients and (len(coefficients) != len(call.bottoms) or operation == "PROD"):
        raise ModelError(
            f"{len(coefficients)} coeff don't suit a {operation} of {len(call.bottoms)} bottoms",
            "give a SUM one coeff per bottom, or none",
        )
    if coefficients and operation == "MAX":
        call.step.warn("coeff has no effect on MAX, as in Caffe")
        call.step.distrust_runtime("OpenCV refuses coeff on MAX")
    if operation != "SUM" or not coefficients:
        function = {"SUM": "add", "PROD": "mul", "MAX": "max"}[operation]
        return reduce(partial(compose.binary, function), call.bottoms)
    total = call.x if coefficients[0] == 1 else call.x * coefficients[0]
    for term, factor in zip(call.bottoms[1:], coefficients[1:], strict=True):
        total = total - term if factor == -1 else total + (term if factor == 1 else term * factor)
    return total


def _spanned(call: Call) -> tuple[int, Shape]:
    """The first axis that the operand of Scale or Bias lines up with, and the operand's shape."""
    x = call.x
    if len(call.bottoms) == 2:
        shape = call.bottoms[1].shape
        axis = call.axis() if shape else 0
        if x.shape[axis : axis + len(shape)] != shape:
            raise mismatch(f"{list(shape)} doesn't match {list(x.shape)} from axis {axis}")
        return axis, shape
    axes = call.params["num_axes"]
    axis = call.axis() if axes else 0
    if axis + axes > x.rank:
        raise mismatch(f"{axes} axes from axis {axis} don't fit {list(x.shape)}")
    return axis, x.shape[axis:] if axes == -1 else x.shape[axis : axis + axes]


def _lined_up(operand: Node, axis: int, rank: int) -> Node:
    return compose.reshape(
        operand, (1,) * axis + operand.shape + (1,) * (rank - axis - operand.rank)
    )


def _scale(call: Call) -> Node:
    axis, shape = _spanned(call)
    fillers = ["filler"] * (len(call.bottoms) == 1) + ["bias_filler"] * call.params["bias_term"]
    learned = call.blobs(*[shape] * len(fillers), fillers=fillers) if fillers else []
    scale, *bias = call.bottoms[1:] + learned
    if axis == 1 and len(shape) == 1 and scale.is_constant:
        shift = bias[0] if bias else compose.expand(compose.floats(0), shape)
        return apply(ops.ScaleShift(), call.x, scale, shift)
    if call.params["axis"] < 0 or not shape or (bias and len(call.bottoms) == 2):
        call.step.distrust_runtime("OpenCV lacks this form of Scale")
    scaled = call.x * _lined_up(scale, axis, call.x.rank)
    return scaled + _lined_up(bias[0], axis, call.x.rank) if bias else scaled


def _bias(call: Call) -> Node:
    axis, shape = _spanned(call)
    (bias,) = call.bottoms[1:] or call.blobs(shape, fillers=["filler"])
    return call.x + _lined_up(bias, axis, call.x.rank)


def _axpy(call: Call) -> Node:
    gates, x, y = call.bottoms
    _require_same_shape(x, y)
    if x.rank < 2 or gates.shape[:2] != x.shape[:2] or count(gates.shape[2:]) != 1:
        raise mismatch(f"scales of {list(gates.shape)} don't suit an input of {list(x.shape)}")
    return x * compose.reshape(gates, x.shape[:2] + (1,) * (x.rank - 2)) + y


def _reduction(call: Call) -> Node:
    x, operation, factor = call.x, call.params["operation"], call.params["coeff"]
    terms = compose.unary("abs", x) if operation == "ASUM" else x * x if operation == "SUMSQ" else x
    axes = range(call.axis(), x.rank)
    total = compose.reduce("mean" if operation == "MEAN" else "sum", terms, axes, keep=False)
    return compose.precise(total if factor == 1 else total * factor, x)


def _largest(x: Node, axis: int, how_many: int) -> tuple[Node, Node]:
    """The indices and the values of the largest elements. Caffe puts the last of equals first."""
    size = fixed(x.shape[axis])
    if how_many > min(size, limits.UNROLLED_STEPS):
        raise mismatch(f"top_k is {how_many}, and there are {size} values to choose from")
    numbered = size if how_many > 1 else 1
    check_size((numbered,), limits.COMPUTED_ELEMENTS // 8)
    indices: list[Node] = []
    values: list[Node] = []
    positions = _lined_up(compose.floats(np.arange(numbered)), axis, x.rank)
    for _ in range(how_many):
        if indices:
            x = compose.where(compose.binary("equal", indices[-1], positions), x.operand(LOWEST), x)
        indices.append(compose.cast(compose.arg_reduce("max", x, axis, last=True), "float32"))
        values.append(compose.reduce("max", x, [axis]))
    return compose.concat(indices, axis), compose.concat(values, axis)


def _argmax(call: Call) -> Node:
    x, how_many, with_values = call.x, call.params.positive("top_k"), call.params["out_max_val"]
    if "axis" in call.params:
        indices, values = _largest(x, call.axis(), how_many)
        return compose.precise(values if with_values else indices, x)
    indices, values = _largest(compose.flatten(x, 1), 1, how_many)
    rows = compose.concat([indices, values], 1) if with_values else indices
    shape = (count(x.shape[:1]), 1 + with_values, how_many) + (1,) * (x.rank - 3)
    return compose.precise(compose.reshape(rows, shape), x)


RULES = {
    "ArgMax": Rule(
        _argmax,
        "argmax_param",
        {"out_max_val": flag(False), "top_k": natural(1), "axis": integer()},
        in_opencv=False,
    ),
    "Axpy": Rule(_axpy, bottoms=(3, 3), in_opencv=False),
    "Bias": Rule(_bias, "bias_param", _SPAN, bottoms=(1, 2), in_opencv=False),
    "Eltwise": Rule(
        _eltwise,
        "eltwise_param",
        {
            "operation": choice("PROD", "SUM", "MAX")._replace(default="SUM"),
            "coeff": repeated(real()),
            "stable_prod_grad": UNUSED,
        },
        bottoms=(2, MANY),
    ),
    "Reduction": Rule(
        _reduction,
        "reduction_param",
        {
            "operation": choice("SUM", "ASUM", "SUMSQ", "MEAN", first_number=1),
            "axis": integer(0),
            "coeff": real(1),
        },
        in_opencv=False,
    ),
    "Scale": Rule(
        _scale,
        "scale_param",
        {**_SPAN, "bias_term": flag(False), "bias_filler": FILLER},
        bottoms=(1, 2),
    ),
}
