"""Quantising the weights of convolutions and linear layers, and embedding tables.

Before: y = conv(x, weights)
After:  y = conv(x, levels * scales), where the product is one constant that stores the levels
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from poolbuild.errors import listing
from poolbuild.ir import ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node, constant, node_of
from poolbuild.ir.sizes import fixed_shape
from poolbuild.ir.tensors import LARGEST_HALF, Array
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision.plan import Plan
from poolbuild.passes.quantize.roles import (
    LARGEST_BIAS,
    bias_levels,
    grid_of,
    is_weighted,
    outputs_axis,
)
from poolbuild.passes.quantize.shelf import Shelf
from poolbuild.passes.quantize.weight_levels import BLOCK, in_a_table, in_eight_bits, in_four_bits
from poolbuild.targets import QUANTIZED

if TYPE_CHECKING:
    from poolbuild.passes.feedback.statistics import Spread, Statistics

# Smaller tensors save next to nothing, and they tend to be the most sensitive ones.
_SMALLEST_QUANTIZED = 1024
# A shorter row and its table of 16 halves take about as much as the row in 8 bits.
_SHORTEST_FOR_A_TABLE = 96
# Shorter rows are seldom embeddings. They are boxes or coordinates, which rounding would spoil.
_SHORTEST_EMBEDDING = 16


class WeightQuantizer:
    """A pass. It may be run again after lowering, for the layers that lowering has made."""

    def __init__(self, plan: Plan, target: Capabilities, statistics: Statistics | None) -> None:
        self.plan, self._target, self._statistics = plan, target, statistics
        # For each layer whose weights it has rounded, the bits that it gave them.
        self.bits: dict[Layer, int] = {}
        self.dynamic: set[Layer] = set()
        # In int4, the names of the layers that had to be given 8 bits.
        self.lacking_four_bits: dict[str, None] = {}
        # By layer, what equalising has done to its input since the statistics were taken.
        self.input_factors: dict[str, Array] = {}
        self._made = statistics.rounded if statistics else {}
        self._nodes: dict[tuple[ops.Quantized, bool], Node] = {}
        self._shelf = Shelf()

    def __call__(self, graph: Graph) -> Graph:
        lookups = _embedding_lookups(graph)
        tables = {node.inputs[0] for node in lookups}

        def build(original: Node, inputs: tuple[Node, ...]) -> Node:
            node = original.with_inputs(inputs)
            precision = self.plan.of(node)
            if node.origin.precise or precision not in QUANTIZED:
                return node
            if original in lookups:
                table = self._eight_bits(node, 0)
                if table and table.largest_magnitude() <= LARGEST_HALF:
                    return self._with(node, 0, table, is_dynamic=False)
            elif is_weighted(node) and (weights := self._weights_of(node, inputs[1] in tables)):
                # Beside 4-bit kernels, scoring each token in floats takes a third of the time.
                is_head = precision == "int4" and inputs[1] in tables and weights.bits == 8
                is_head = is_head and not self._target.computes_in_half
                is_dynamic = (precision == "int8-dynamic" or is_head) and not grid_of(inputs[0])
                return self._with(node, 1, weights, is_dynamic=is_dynamic)
            return node

        return graph.rebuilt(build)

    def _with(self, node: Node, position: int, values: ops.Quantized, *, is_dynamic: bool) -> Node:
        if node.layer and values is not node.inputs[position].op:
            is_for_kernel = position and (is_dynamic or grid_of(node.inputs[0]))
            highest = self._target.highest_level(node) if is_for_kernel else 127
            self.bits[node.layer] = min(values.stored_bits, (highest - 1).bit_length() + 1)
        if node.layer and is_dynamic:
            self.dynamic.add(node.layer)
        key = values, is_dynamic
        if key not in self._nodes:
            self._nodes[key] = node_of(replace(values, is_dynamic=is_dynamic or values.is_dynamic))
        return node.with_inputs(
            (*node.inputs[:position], self._nodes[key], *node.inputs[position + 1 :])
        )

    def _weights_of(self, layer: Node, is_also_a_table: bool) -> ops.Quantized | None:
        x, weights = layer.inputs[:2]
        axis, grid = outputs_axis(layer), grid_of(x)
        if grid:
            if self.plan.own(layer) == "int4" and layer.layer:
                self.lacking_four_bits[layer.layer.name] = None
            return weights.quantized or self._for_integer_kernel(layer)
        if weights.weights.array.size < _SMALLEST_QUANTIZED:
            return None
        precision = self.plan.of(layer)
        # A table that also scores the next token is a language model's most sensitive tensor.
        if precision == "int4" and not is_also_a_table and not _has_four_bits(weights):
            if not axis and self._target.has_four_bits(layer):
                is_long = weights.weights.array[0].size >= _SHORTEST_FOR_A_TABLE
                if self._target.has_tables and is_long and (table := self._once(layer, in_a_table)):
                    return table
                if weights.shape[1] % BLOCK == 0 and not self._target.has_tables:
                    return self._once(layer, in_four_bits, form=self._target.block_form)
            self.lacking_four_bits |= {layer.layer.name: None} if layer.layer else {}
        if precision == "int8-dynamic" and not is_also_a_table:
            return self._eight_bits(layer, axis, self._target.highest_level(layer))
        return self._eight_bits(layer, axis)

    def _for_integer_kernel(self, layer: Node) -> ops.Quantized | None:
        x, weights, *bias = layer.inputs
        axis, grid = outputs_axis(layer), grid_of(x)
        highest = self._target.highest_level(layer)
        values = self._eight_bits(layer, axis, highest)
        if not (values and grid and bias) or bias[0].shape != (weights.shape[axis],):
            return values
        if bias_levels(layer.with_inputs((x, node_of(values), *bias)), grid) is not None:
            return values
        # A channel that is all but dead has steps so small that its bias would overflow.
        finest = np.abs(bias[0].value) / np.float32(grid.scale * LARGEST_BIAS / 2)
        spread = self._spread(layer)
        return in_eight_bits(weights.weights, axis, self._scale_type, finest, highest, spread)

    @property
    def _scale_type(self) -> str:
        return "float16" if self._target.computes_in_half else "float32"

    def _eight_bits(self, layer: Node, axis: int, highest: int = 127) -> ops.Quantized | None:
        return _weights_in(layer).quantized or self._once(
            layer, in_eight_bits, axis=axis, scale_type=self._scale_type, highest=highest
        )

    def _once(
        self, layer: Node, make: Callable[..., ops.Quantized | None], **form: object
    ) -> ops.Quantized | None:
        weights = _weights_in(layer).weights
        is_measured = self._statistics and self._statistics.has(layer)
        key = weights.identity, make, *form.values(), is_measured and layer.layer
        if key not in self._made:
            made = make(weights, spread=self._spread(layer), **form)
            self._made[key] = weights, made and replace(made, array=self._shelf.put(made.array))
        return self._made[key][1]

    def _spread(self, layer: Node) -> Spread | None:
        spread = self._statistics.of(layer) if self._statistics else None
        factors = self.input_factors.get(layer.layer.name) if layer.layer else None
        return spread.scaled(factors) if spread and factors is not None else spread


def _weights_in(layer: Node) -> Node:
    return layer.inputs[layer.op.core.weights_input or 0]


def _has_four_bits(weights: Node) -> bool:
    return weights.quantized is not None and weights.quantized.bits == 4


def _embedding_lookups(graph: Graph) -> set[Node]:
    """The steps that pick rows of a large table by the values of an input, not just its size."""
    from_inputs = {port.node for port in graph.inputs}
    lookups = set()
    for node in graph.nodes:
        if from_inputs.isdisjoint(node.inputs):
            continue
        from_inputs.add(node)
        table = node.inputs[0]
        if (
            node.op == ops.Gather(0)
            and table.is_constant
            and (table.rank, table.kind) == (2, "float")
        ):
            rows, width = fixed_shape(table.shape)
            if width >= _SHORTEST_EMBEDDING and rows * width >= _SMALLEST_QUANTIZED:
                lookups.add(node)
    return lookups


def with_float_weights(graph: Graph, is_chosen: Callable[[Node, ops.Quantized], bool]) -> Graph:
    """Gives the chosen nodes the floats that their quantised weights or table stand for."""
    floats: dict[Node, Node] = {}

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        at = original.op.core.weights_input
        if at is not None and (weights := inputs[at].quantized) and is_chosen(original, weights):
            if inputs[at] not in floats:
                floats[inputs[at]] = constant(inputs[at].value)
            inputs = (*inputs[:at], floats[inputs[at]], *inputs[at + 1 :])
        return original.with_inputs(inputs)

    return graph.rebuilt(build)


def without_unheld_weights(graph: Graph, target: Capabilities, notes: list[str]) -> Graph:
    """Stores as floats the quantised weights that are in a form that the target lacks."""
    layers: dict[str, None] = {}

    def is_unheld(node: Node, weights: ops.Quantized) -> bool:
        if target.holds_weights(node, weights):
            return False
        if node.layer and weights.array.size >= _SMALLEST_QUANTIZED:
            layers[node.layer.name] = None
        return True

    graph = with_float_weights(graph, is_unheld)
    if layers:
        notes.append(
            f"{target.target} can't hold the quantised weights of {listing(layers)}, "
            "so it stores the floats that they stand for"
        )
    return graph
