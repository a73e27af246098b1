"""Evaluating nodes with random errors, a little larger than a precision would cause."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.running import Evaluator
from poolbuild.ir.tensors import EXACT_IN_FLOAT, SMALLEST_NORMAL_HALF, Array
from poolbuild.verify.rounding.imitation import OUTPUTS_AXIS, Imitation
from poolbuild.verify.rounding.tolerances import Tolerances, suits_winograd


class Format(NamedTuple):
    """How coarsely a float format rounds."""

    # A value is moved by up to this share of itself.
    relative: float
    # Values below this may be flushed to zero.
    smallest: float
    # Whole numbers up to this are exact.
    exact: float


# Single precision is given 32 times its own rounding, as runtimes sum in any order. They flush
# weights below 2^-126, whose products with ordinary values are larger than that.
_SINGLE = Format(2.0**-19, 2.0**-100, EXACT_IN_FLOAT)
_HALF = Format(2.0**-10, SMALLEST_NORMAL_HALF, 2048)
# Runtimes build these from terms near 1, so the error doesn't shrink with the result.
_APPROXIMATED = {
    *("sigmoid", "hard_sigmoid", "tanh", "erf", "softplus", "elu", "sin", "cos", "log"),
    *("gelu", "gelu_tanh", "mish", "silu", "hard_swish", "softmax"),
}
# A score with a mask this low added to it is the mask's value exactly, at any precision.
_ABSORBING = -1e8
# What a sum is off by, as a share of its terms' size: in all by Winograd's method, and in half
# precision with each term.
_BY_WINOGRAD, _BY_EACH_TERM = 2.0**-11, 2.0**-11
# Tensors are disturbed in blocks that fit the processor's cache.
_BLOCK = 1 << 15


def format_of(precision: str) -> Format:
    """The floats of a quantised artifact are halves in Core ML."""
    return _SINGLE if precision == "fp32" else _HALF


def approximation_error(node: Node, precision: str) -> float:
    """What the step's result may be off by, however small it is."""
    if node.op.name not in _APPROXIMATED:
        return 0
    # A softmax is accurate in its small values, but for how its runtime takes exp.
    return (_SINGLE if node.op.name == "softmax" else format_of(precision)).relative


@functools.cache
def _random_numbers() -> Array:
    """From -1 to 1. Taking a stretch of these is ten times as quick as drawing it."""
    return np.asarray(np.random.default_rng(0).random(8 * _BLOCK, np.float32) * 2 - 1)


class Disturbance:
    """One disturbed run. `evaluate` gives a node's exact value."""

    def __init__(self, limits: Tolerances, run: int, evaluate: Evaluator) -> None:
        self._limits, self._format, self._evaluate = limits, format_of(limits.precision), evaluate
        self._random = np.random.default_rng(run)
        # The first run rounds exactly: equal weights all go one way, as random moves never would.
        self._quantized = Imitation(limits.rounding, self._draw if run else None)
        # It also spares the weights in floats. They are many, and it mostly explains all without.
        self._moves_weights = run > 0

    def evaluated(self, node: Node, inputs: Sequence[Array]) -> Array:
        result = self._in_floats(node, self._quantized.inputs(node, inputs))
        return self._quantized.result(node, result)

    def of_given(self, node: Node, value: Array) -> Array:
        return self._quantized.on_grid(node, self._of_value(value))

    def _in_floats(self, node: Node, inputs: Sequence[Array]) -> Array:
        is_product = type(node.op) in OUTPUTS_AXIS
        if is_product:
            factors = zip(node.inputs[:2], inputs, strict=False)
            inputs = [
                *(self._of_weights(x) if of.is_constant else x for of, x in factors),
                *inputs[2:],
            ]
        if isinstance(node.op, ops.Recurrent):
            learned = map(self._of_weights, inputs[1:3])
            parts = self._evaluate(node, [inputs[0], *learned, *inputs[3:]])
            terms = sum(weights.shape[1] for weights in inputs[1:3])
            size = self._format.relative + self._error_of_sums(node, terms)
            return tuple_value(*(x + size * self._draw(x.shape) for x in parts))
        result = self._evaluate(node, inputs)
        if node.kind != "float" or node.is_constant or only_picks(node):
            return result
        if size := approximation_error(node, self._limits.precision):
            result = np.asarray(result + size * self._draw(result.shape))
        if is_product and (share := self._error_of_sums(node, _terms(node, inputs))):
            sizes = np.sqrt(self._evaluate(node, [x * x for x in inputs[:2]])) + np.abs(result)
            result = np.asarray(result + share * sizes * self._draw_by_channel(node, result))
        return self._of_value(result)

    def _draw_by_channel(self, product: Node, result: Array) -> Array:
        """Part of a convolution's error comes from its weights, and so doesn't average out."""
        is_conv = isinstance(product.op, ops.Conv)
        common = self._draw((result.shape[1], *[1] * (result.ndim - 2))) / 8 if is_conv else 0
        return self._draw(result.shape) + common

    def _error_of_sums(self, node: Node, terms: int) -> float:
        if self._limits.sums == "in half":
            return _BY_EACH_TERM * math.sqrt(terms)
        return _BY_WINOGRAD if self._limits.sums == "by Winograd" and suits_winograd(node) else 0

    def _of_value(self, value: Array) -> Array:
        # Part of it is the same for every element, because a long sum's error doesn't cancel.
        return self._moved(value, float(self._draw(())) / 2) if value.dtype.kind == "f" else value

    def _of_weights(self, weights: Array) -> Array:
        return self._moved(weights, 0) if self._moves_weights else weights

    def _moved(self, values: Array, common_share: float) -> Array:
        relative, smallest, exact = self._format
        flat, moved = values.reshape(-1), np.empty(values.size, values.dtype)
        with np.errstate(all="ignore"):
            for start in range(0, values.size, _BLOCK):
                x = flat[start : start + _BLOCK]
                sizes = np.abs(x)
                is_rounded = ((x != np.rint(x)) | (sizes > exact)) & (x > _ABSORBING)
                moves = sizes.clip(smallest, np.finfo(x.dtype).max) * is_rounded
                moves *= (self._draw(x.shape) + common_share) * relative
                np.add(x, moves, out=moved[start : start + _BLOCK])
        return moved.reshape(values.shape)

    def _draw(self, shape: tuple[int, ...]) -> Array:
        """From -1 to 1."""
        numbers, size = _random_numbers(), math.prod(shape)
        starts = self._random.integers(len(numbers) - _BLOCK, size=size // _BLOCK + 1)
        blocks = [numbers[start : start + min(size, _BLOCK)] for start in starts]
        return (blocks[0] if size <= _BLOCK else np.concatenate(blocks))[:size].reshape(shape)


def only_picks(node: Node) -> bool:
    """Its elements are among those of its inputs, so a maximum still equals its largest one."""
    op = node.inputs[0].op if isinstance(node.op, ops.Pick) else node.op
    return op.moves_data or op.has("never_rounds") or op.name == "max_pool"


def _terms(product: Node, inputs: Sequence[Array]) -> int:
    if isinstance(product.op, ops.MatMul):
        return int(inputs[0].shape[-1])
    return int(inputs[1].size // (inputs[1].shape[OUTPUTS_AXIS[type(product.op)]] or 1))
