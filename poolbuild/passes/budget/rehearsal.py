"""Running a prepared graph as an artifact would compute it under some plan.

Its weights and grids come from the passes that the artifact gets, and the evaluator adds what
kernels round as they run. The rest is in double precision, where processors differ only in the
last bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import Evaluator, in_double
from poolbuild.ir.tensors import LARGEST_HALF, Array
from poolbuild.jobs import Ranges
from poolbuild.passes.feedback.statistics import Statistics
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision.needs import with_needs_marked
from poolbuild.passes.precision.plan import Plan
from poolbuild.passes.quantize.activations import with_grids
from poolbuild.passes.quantize.equalising import equalised
from poolbuild.passes.quantize.roles import grid_of, is_weighted
from poolbuild.passes.quantize.weight_levels import BLOCK, in_eight_bits, in_four_bits
from poolbuild.passes.quantize.weights import WeightQuantizer
from poolbuild.targets import DYNAMIC, QUANTIZED, TARGETS

# The bits of a double's fraction that half precision lacks.
_BEYOND_HALF = 42


class Form(NamedTuple):
    """How one layer is stored and computed."""

    bits: float
    rounds_its_input: bool


class Rehearsal:
    """For one artifact. Weights are rounded once, however many plans are tried."""

    def __init__(
        self,
        graph: Graph,
        plan: Plan,
        target: Capabilities,
        ranges: Ranges | None,
        statistics: Statistics | None,
    ) -> None:
        self._target, self._ranges = target, ranges
        self._weights = WeightQuantizer(plan, target, statistics)
        if ranges is not None:
            graph, self._weights.input_factors, _ = equalised(graph, ranges)
        # What every plan starts from.
        self.graph = graph
        self._is_all_dynamic = TARGETS[target.target].has_low_memory_mode and plan.has(*DYNAMIC)
        marked = with_needs_marked(graph).nodes if target.computes_in_half else ()
        self._never_halved = {node.layer for node in marked if node.origin.precise}

    def quantized(self, graph: Graph, plan: Plan) -> Graph:
        if self._ranges is not None and plan.has("int8-full"):
            graph, _ = with_grids(graph, self._ranges, plan)
        self._weights.plan = plan
        return self._weights(graph)

    def form(self, layer: Node, plan: Plan) -> Form:
        """`layer` has weights, and is in a graph that is `quantized` by this plan."""
        precision, weights = plan.of(layer), weights_of(layer)[0].quantized
        if isinstance(layer.op, ops.Recurrent) and precision in QUANTIZED:
            bits = 4 if precision == "int4" else 8
        else:
            bits = weights.stored_bits if weights else 16 if self._is_half(layer, plan) else 32
        is_on_a_grid = precision == "int8-full" and bool(grid_of(layer.inputs[0]))
        # Each block has a scale of 16 bits.
        of_scales = 16 / BLOCK if bits == 4 and not self._target.has_tables else 0
        return Form(bits + of_scales, is_on_a_grid or self._is_dynamic(layer, plan))

    def evaluator(self, plan: Plan) -> Evaluator:
        def evaluate(node: Node, given: Sequence[Array]) -> Array:
            inputs, is_half = list(given), self._is_half(node, plan)
            for weights in weights_of(node):
                at = node.inputs.index(weights)
                if isinstance(node.op, ops.Recurrent) and plan.of(node) in QUANTIZED:
                    inputs[at] = _recurrent_weights(weights, plan.of(node))
                elif is_half and not weights.quantized:
                    inputs[at] = _stored_in_half(inputs[at])
            if self._is_dynamic(node, plan):
                inputs[0] = self._on_its_own_grids(node, inputs[0])
            if isinstance(node.op, ops.FakeQuantize):
                # A mean of levels can be a tie, which a double's last bit must not settle.
                return np.asarray(node.op.evaluate([inputs[0].astype(np.float32)]), float)
            value = in_double(node, inputs)
            is_halved = is_half and self._target.computes_in_half and node.kind == "float"
            return _with_digits_of_half(value) if is_halved and node.inputs else value

        return evaluate

    def _is_half(self, node: Node, plan: Plan) -> bool:
        if node.origin.precise or node.layer in self._never_halved:
            return False
        precision = plan.of(node)
        return precision != "fp32" if self._target.computes_in_half else precision == "fp16"

    def _is_dynamic(self, node: Node, plan: Plan) -> bool:
        if self._target.computes_in_half:
            return False
        if isinstance(node.op, ops.Recurrent):
            return plan.of(node) in DYNAMIC
        weights = node.inputs[1].quantized if is_weighted(node) else None
        return bool(weights and (weights.is_dynamic or weights.bits == 4 or self._is_all_dynamic))

    def _on_its_own_grids(self, layer: Node, x: Array) -> Array:
        target, x = TARGETS[self._target.target], x.astype(np.float32).astype(float)
        weights = layer.inputs[1].quantized
        axes: tuple[int, ...] | None = (-1,)
        if target.has_one_dynamic_scale and not (weights and weights.bits == 4):
            axes = None
        elif isinstance(layer.op, ops.Conv | ops.ConvTranspose):
            axes = tuple(range(1, x.ndim))
        high, low = x.max(axes, keepdims=True, initial=0), x.min(axes, keepdims=True, initial=0)
        span = 2 * np.maximum(high, -low) if target.has_low_memory_mode else high - low
        step = np.where(span > 0, span / 255, 1)
        return np.asarray(np.rint(x / step) * step)


def weights_of(node: Node) -> list[Node]:
    """The constants of a step that a precision narrows."""
    at = node.op.core.weights_input
    places = (1, 2) if isinstance(node.op, ops.Recurrent) else () if at is None else (at,)
    inputs = (node.inputs[place] for place in places)
    return [x for x in inputs if x.is_constant and x.kind == "float"]


def _recurrent_weights(weights: Node, precision: str) -> Array:
    """An artifact quantises these only once lowering has made linear layers of them."""
    has_blocks = precision == "int4" and weights.shape[1] % BLOCK == 0
    levels = in_four_bits(weights.weights) if has_blocks else in_eight_bits(weights.weights, 0)
    return levels.evaluate(()) if levels else weights.value


def _stored_in_half(weights: Array) -> Array:
    fits = np.abs(weights).max(initial=0) <= LARGEST_HALF
    return weights.astype(np.float16).astype(float) if fits else weights


def _with_digits_of_half(values: Array) -> Array:
    """Its range is left out, as other passes keep in fp32 what would overflow."""
    bits = values.view(np.int64) + (1 << _BEYOND_HALF - 1)
    return np.asarray(bits >> _BEYOND_HALF << _BEYOND_HALF).view(np.float64)
