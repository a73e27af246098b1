"""An estimate of how large each tensor's values get, from the weights and without a run.

`ir/ranges.py` gives bounds, which a few layers make useless. These are likely peaks instead: terms
of unrelated signs add up as the root of their number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poolbuild.ir import intervals, ops
from poolbuild.ir.graph import Graph, Port, walk
from poolbuild.ir.intervals import FLAG, Range, joined
from poolbuild.ir.nodes import Node
from poolbuild.ir.ranges import USUAL, Ranges, is_below_its_max
from poolbuild.ir.sizes import count, largest
from poolbuild.ir.tensors import ABSORBS_A_SCORE, LOWEST
from poolbuild.passes.precision import input_scales
from poolbuild.passes.precision.input_scales import AUDIO, NORMALISED, PIXELS
from poolbuild.passes.precision.scaled_forms import SCALED_PEAK, is_scaled_to_its_peak
from poolbuild.passes.precision.structure import has_weights
from poolbuild.passes.precision.weight_sizes import Gain, gain_of, median_size, sample_of

# Training keeps a layer's results near its input's size, and the estimate's errors would multiply
# from layer to layer. So for a layer with a bias, only what is beyond this gain is believed.
_TRAINED_GAIN = 4
# Their own bounds allow for an empty window, or for a product of any length.
_OF_ONE_TERM = ("max_pool", "reduce_max", "reduce_min", "reduce_prod")
_LARGEST_READ = 1 << 16


class Stage(IntEnum):
    """How far a tensor is from the model's inputs."""

    CONSTANT = 0
    # It follows from masks and comparisons alone, which half precision holds exactly.
    FLAGS = 1
    # It follows from the inputs' values with no weights between.
    RAW = 2
    # It has passed weights but no activation, as in a Fourier transform.
    FILTERED = 3
    TRAINED = 4


class Estimate(NamedTuple):
    """The likely range of a tensor's values."""

    # If the inputs are normalised, and if they are as large as such inputs get.
    usual: Range
    loud: Range
    stage: Stage

    @property
    def is_untrained(self) -> bool:
        return self.stage in (Stage.RAW, Stage.FILTERED)

    @property
    def credible(self) -> Range:
        """A trained layer would be of no use on an input of another scale than its own."""
        return self.loud if self.is_untrained else self.usual


def _around_zero(peak: float) -> Range:
    return Range(-peak, peak)


def _same(values: Range, stage: Stage) -> Estimate:
    return Estimate(values, values, stage)


_ORDINARY = _same(_around_zero(NORMALISED), Stage.TRAINED)


def is_activation(node: Node) -> bool:
    op = node.op
    is_curve = isinstance(op, ops.LeakyRelu | ops.Elu | ops.HardSigmoid | ops.PRelu)
    is_rectifier = isinstance(op, ops.Clip) and op.low == 0
    return is_curve or is_rectifier or op.has("activates")


class Magnitudes:
    """`magnitudes[node]` is the estimate for a float of the graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.gains: dict[Node, Gain] = {}
        self._known = {port.node: self._of_port(port) for port in graph.inputs}
        for node in graph.nodes:
            if node.inputs and (node.kind == "float" or node.dtype == "tuple"):
                self._known[node] = self._of_step(node)
            elif isinstance(node.op, ops.Cast) and (node.kind, node.inputs[0].kind) == (
                "int",
                "float",
            ):
                peak = math.ceil(min(self[node.inputs[0]].credible.magnitude, 2**31))
                self.ranges.assume(node, Range(-peak, peak))

    def __getitem__(self, node: Node) -> Estimate:
        if node not in self._known:
            self._known[node] = self._of_leaf(node)
        return self._known[node]

    @cached_property
    def ranges(self) -> Ranges:
        """Bounds, given what the integers that come from inputs and from floats really hold."""
        ranges = Ranges(self._graph, USUAL)
        for port in self._graph.inputs:
            if port.node.kind == "int":
                ranges.assume(port.node, input_scales.range_of_integers(self._graph, port))
        return ranges

    def follows_pixels(self, node: Node) -> bool:
        """Whether every input behind it is a picture, for which the largest scale is common."""
        fed = {x for x in walk([node]) if isinstance(x.op, ops.Input) and x.kind == "float"}
        return all(input_scales.is_picture(x) for x in self._graph.inputs if x.node in fed)

    def peak_of(self, constant: Node) -> float:
        """Of its finite values. A table goes by its sample."""
        if _is_table(constant):
            return self[constant].usual.magnitude
        return constant.weights.largest_magnitude()

    def _of_port(self, port: Port) -> Estimate:
        if port.node.kind == "float" and input_scales.is_mask(self._graph, port):
            return _same(FLAG, Stage.FLAGS)
        if port.color or port.dtype == "uint8":
            return _same(Range(0, PIXELS), Stage.RAW)
        loud = Range(0, PIXELS) if input_scales.is_picture(port) else _around_zero(AUDIO)
        return Estimate(_around_zero(NORMALISED), loud, Stage.RAW)

    def _of_leaf(self, node: Node) -> Estimate:
        if isinstance(node.op, ops.Sizes):
            return _same(self.ranges[node], Stage.RAW)
        if not node.is_constant or not count(node.shape):
            return _ORDINARY
        is_table = _is_table(node)
        values = np.multiply.outer([-1, 1], sample_of(node.weights)) if is_table else node.value
        low, high = float(values.min()), float(values.max())
        if not max(-low, high) < ABSORBS_A_SCORE:
            # Masks have rules of their own.
            values = np.where(np.abs(values) < ABSORBS_A_SCORE, values, 0)
            low, high = float(values.min()), float(values.max())
        return _same(Range(low, high), Stage.CONSTANT)

    def _of_step(self, node: Node) -> Estimate:
        op = node.op
        if isinstance(op, ops.Cast):
            found = self.ranges[node.inputs[0]]
            return _same(
                found._replace(has_nan=False), Stage.FLAGS if found.magnitude <= 1 else Stage.RAW
            )
        if isinstance(op, ops.FakeQuantize):
            return _same(Range(op.grid.low, op.grid.high), Stage.TRAINED)
        if isinstance(op, ops.Standardize | ops.RmsNorm | ops.Recurrent | ops.Loop):
            return _ORDINARY
        if isinstance(op, ops.Attention):
            return self[node.inputs[2]]._replace(stage=Stage.TRAINED)
        if has_weights(node) and node.inputs[1].is_constant:
            self.gains[node] = gain_of(node)
            return self._of_layer(node, self.gains[node])
        if isinstance(op, ops.ScaleShift) and self[node.inputs[0]].stage == Stage.TRAINED:
            return self._of_layer(node, Gain(*[median_size(node.inputs[1])] * 3))
        operands = node.inputs[1:] if isinstance(op, ops.If) else node.inputs[op.value_inputs]
        given = [self[x] for x in operands if x.kind == "float" or x.dtype == "tuple"]
        if not given:
            return _ORDINARY
        stage = max(Stage.FLAGS, *(x.stage for x in given))
        if stage == Stage.FLAGS and isinstance(op, ops.Gather):
            stage = Stage.TRAINED if node.inputs[0].is_constant else stage
        elif has_weights(node):
            stage = max(stage, Stage.FILTERED)
        elif stage == Stage.FILTERED and (is_activation(node) or isinstance(op, ops.Softmax)):
            stage = Stage.TRAINED
        if op.name == "mul" and is_scaled_to_its_peak(node):
            return _same(_around_zero(SCALED_PEAK), stage)
        usual = self._after(node, [x.usual for x in given])
        is_alike = all(x.usual is x.loud for x in given)
        return Estimate(
            usual, usual if is_alike else self._after(node, [x.loud for x in given]), stage
        )

    def _of_layer(self, node: Node, gain: Gain) -> Estimate:
        x, _, *bias = node.inputs
        given = self[x]
        usual, loud = (peak.magnitude * gain.usual for peak in given[:2])
        if given.stage != Stage.TRAINED:
            # A tone or a flat picture can match a filter throughout.
            loud = given.loud.magnitude * gain.most if given.usual != given.loud else usual
        elif bias:
            usual, loud = (
                max(peak / _TRAINED_GAIN, min(peak, NORMALISED)) for peak in (usual, loud)
            )
        found = _around_zero(min(usual, -LOWEST))
        loudest = found if loud == usual else _around_zero(min(loud, -LOWEST))
        return Estimate(found, loudest, max(given.stage, Stage.FILTERED))

    def _after(self, node: Node, given: Sequence[Range]) -> Range:
        found = self._by_its_kind(node, given) or node.op.bounds(
            given, [x.type for x in node.inputs]
        )
        found = found or joined(given)
        return found if found.magnitude < -LOWEST else found.clipped(LOWEST, -LOWEST)

    def _by_its_kind(self, node: Node, given: Sequence[Range]) -> Range | None:
        """Where an op's own bounds are far beyond what happens."""
        op, name, a, b = node.op, node.op.name, given[0], given[-1]
        if (op.moves_data and name != "pad") or node.dtype == "tuple" or isinstance(op, ops.Pick):
            return joined(given)
        if name in ("add", "sub"):
            return _sum(node, a, b if name == "add" else intervals.negated(b))
        if name == "mul":
            if node.inputs[0] is node.inputs[1]:
                return intervals.squared(a)
            return intervals.multiplied(*map(_as_a_factor, node.inputs, given))
        if isinstance(op, ops.PRelu) and node.inputs[1].is_constant:
            # A steep slope is for a channel that is seldom far below zero.
            typical = max(median_size(node.inputs[1]), 1)
            return intervals.sloped(a, b.clipped(-typical, typical))
        if isinstance(op, ops.Pad) and abs(op.value) >= ABSORBS_A_SCORE:
            return a
        if name == "div" and b.has_zero:
            # A divisor is seldom far below its own peak, or the model would be of no use.
            return _around_zero(a.magnitude * NORMALISED / (b.magnitude or NORMALISED))
        if name == "div" and not node.inputs[1].is_constant:
            return intervals.divided(a, intervals.exactly(max(b[:2], key=abs) / NORMALISED))
        if name == "log":
            return intervals.log(a.clipped(1e-20, math.inf))
        if name == "pow" and b.low < 0:
            return _around_zero(max(a.magnitude / NORMALISED, 1e-3) ** max(b.low, -8))
        if isinstance(op, ops.MatMul):
            return _product(node, a, b)
        if isinstance(op, ops.CumSum) or name == "reduce_sum":
            axes = op.axes if isinstance(op, ops.Reduce) else (vars(op)["axis"],)
            terms = largest(count(node.inputs[0].shape[axis] for axis in axes))
            # A picture can be white throughout.
            is_flat = self[node.inputs[0]].stage == Stage.RAW and a.low >= 0
            return intervals.summed(a, terms) if is_flat else _total(a, terms)
        return a if op.has("weighted") or name in _OF_ONE_TERM else None


def _is_table(constant: Node) -> bool:
    return constant.rank == 2 and constant.weights.array.size > _LARGEST_READ


def _sum(node: Node, a: Range, b: Range) -> Range:
    found = intervals.added(a, b)
    if is_below_its_max(node):
        return found.clipped(-math.inf, 0)
    if node.inputs[0].is_constant or node.inputs[1].is_constant:
        return found
    peak = math.hypot(a.magnitude, b.magnitude)
    return found.clipped(-peak, peak)


def _as_a_factor(node: Node, values: Range) -> Range:
    """The few large scales of a norm are for its small channels."""
    if not node.is_constant or values.low == values.high or values.magnitude <= 1:
        return values
    typical = NORMALISED * median_size(node) or values.magnitude
    return values.clipped(-typical, typical)


def _total(a: Range, terms: int) -> Range:
    has_one_sign = not a.low < 0 < a.high
    factor = max(terms / NORMALISED if has_one_sign else math.sqrt(terms), 1)
    return Range(a.low * factor, a.high * factor)


def _product(node: Node, a: Range, b: Range) -> Range:
    first, second = map(_before_moves, node.inputs)
    if isinstance(first.op, ops.Softmax) or isinstance(second.op, ops.Softmax):
        return intervals.multiplied(a, b)
    terms = intervals.squared(a) if first is second else intervals.multiplied(a, b)
    typical = Range(terms.low / NORMALISED, terms.high / NORMALISED)
    return _total(typical, largest(node.inputs[0].shape[-1]))


def _before_moves(node: Node) -> Node:
    while node.op.has("rearranges"):
        node = node.inputs[0]
    return node
