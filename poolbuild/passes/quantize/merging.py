"""Bringing a quantised source into the form that passes work on: floats, rounded to grids.

Before: y = dequantize(reshape(quantize(x)))
After:  y = reshape(fake_quantize(x))

Before: q, scale, zero = dynamic_quantize(x); y = linear(q - zero, levels) * (scale * steps)
After:  y = linear(x, levels * steps), where the weights ask for `x` to be quantised as it runs
"""

from __future__ import annotations

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node, Origin, apply, node_of
from poolbuild.ir.sizes import count
from poolbuild.ir.tensors import TensorType
from poolbuild.passes.quantize.roles import is_weighted, outputs_axis


def merge_quantization(graph: Graph) -> Graph:
    floats = _Floats()

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        node = original.with_inputs(inputs)
        if isinstance(node.op, ops.Dequantize):
            found = floats.of(inputs[0], node.op.grid, node.origin)
            is_named = found.inputs and node.origin.tensor
            name = found.origin._replace(tensor=node.origin.tensor)
            return found.with_origin(name) if is_named else found
        return (_dynamic_layer(node) if node.op.name == "mul" else None) or node

    merged = graph.rebuilt(build)
    outputs = [port._replace(node=floats.quantized_last(port.node)) for port in merged.outputs]
    return merged.with_ports(merged.inputs, outputs)


class _Floats:
    """Does on floats the steps that a source does on levels."""

    def __init__(self) -> None:
        self._made: dict[tuple[Node, Grid], Node] = {}

    def of(self, levels: Node, grid: Grid, reader: Origin, depth: int = 0) -> Node:
        """The floats that these levels stand for."""
        if (levels, grid) not in self._made:
            found = self._redone(levels, grid, depth) if depth < limits.NESTING else None
            if found is None:
                values = apply(ops.FakeQuantize(grid), apply(ops.Dequantize(grid), levels))
                found = claimed(values, Origin(reader.layer))
            self._made[levels, grid] = found
        return self._made[levels, grid]

    def quantized_last(self, output: Node) -> Node:
        """An output of levels, with the steps after their quantising moved before it."""
        first = output
        while not isinstance(first.op, ops.Quantize):
            if first.dtype != output.dtype or not (before := _levels_behind(first)):
                return output
            first = before[0]
        values = self.of(output, first.op.grid, output.origin)
        return Node(first.op, (values,), output.type, Origin(output.layer))

    def _redone(self, levels: Node, grid: Grid, depth: int) -> Node | None:
        op = levels.op
        if isinstance(op, ops.Constant):
            ones = np.ones((1,) * levels.rank, grid.dtype)
            scale = ones * np.float32(grid.scale)
            return node_of(ops.Quantized(levels.value, scale, ones * grid.zero_point))
        if op == ops.Quantize(grid):
            return Node(ops.FakeQuantize(grid), levels.inputs, levels.inputs[0].type, levels.origin)
        if not (before := _levels_behind(levels)):
            return None
        sources = [self.of(x, grid, levels.origin, depth + 1) for x in before]
        step = _step_between_casts(levels) or levels
        op = step.op
        if isinstance(op, ops.Pad):
            op = replace(op, value=(op.value - grid.zero_point) * grid.scale)
        inputs = (*sources, *step.inputs[len(sources) :])
        moved = Node(op, inputs, TensorType(step.shape), Origin(step.layer))
        if any(isinstance(x.op, ops.FakeQuantize) for x in sources) or not op.moves_data:
            return Node(ops.FakeQuantize(grid), (moved,), moved.type, Origin(step.layer))
        return moved


def _step_between_casts(levels: Node) -> Node | None:
    """The max pool or the resize, where a reader has cast levels to floats and back for one."""
    if not isinstance(levels.op, ops.Cast):
        return None
    (step,) = levels.inputs
    if isinstance(step.op, ops.Clip) and step.inputs[0].op.name == "round":
        if step.op.high - step.op.low != 255:
            return None
        (step,) = step.inputs[0].inputs
    if step.op.name not in ("max_pool", "resize") or not isinstance(step.inputs[0].op, ops.Cast):
        return None
    is_one_layer = step.layer == levels.layer == step.inputs[0].layer
    return step if is_one_layer and step.inputs[0].inputs[0].dtype == levels.dtype else None


def _levels_behind(levels: Node) -> tuple[Node, ...]:
    """The inputs whose levels this step only moves, pools or resizes."""
    if step := _step_between_casts(levels):
        return step.inputs[0].inputs
    if not levels.op.moves_data:
        return ()
    return levels.inputs if isinstance(levels.op, ops.Concat) else levels.inputs[:1]


def _dynamic_layer(product: Node) -> Node | None:
    for sums, scales in (product.inputs, product.inputs[::-1]):
        if isinstance(sums.op, ops.Cast) and sums.inputs[0].op == ops.Cast("int32"):
            (sums,) = sums.inputs[0].inputs
        layer = sums.inputs[0] if isinstance(sums.op, ops.Reshape) else sums
        if not is_weighted(layer) or len(layer.inputs) > 2 or sums.shape != product.shape:
            continue
        quantizer, weights = _quantizer_behind(layer.inputs[0]), layer.inputs[1].quantized
        steps = quantizer and _steps_of_weights(scales, quantizer, layer)
        if quantizer and weights and steps:
            shape = [1] * weights.array.ndim
            shape[outputs_axis(layer)] = -1
            weights = replace(weights.scaled(steps.value.reshape(shape)), is_dynamic=True)
            x = compose.reshape(quantizer.inputs[0], layer.inputs[0].shape)
            result = compose.reshape(apply(layer.op, x, node_of(weights)), product.shape)
            return claimed(result, Origin(layer.layer, product.origin.tensor))
    return None


def _picked_from(x: Node, index: int) -> Node | None:
    """The `DynamicQuantize` of which `x` is this result, perhaps reshaped or cast."""
    while isinstance(x.op, ops.Reshape) or x.op == ops.Cast("float32"):
        x = x.inputs[0]
    is_pick = x.op == ops.Pick(index) and isinstance(x.inputs[0].op, ops.DynamicQuantize)
    return x.inputs[0] if is_pick else None


def _quantizer_behind(x: Node) -> Node | None:
    """Where `x` is levels less their zero point, what made them."""
    x = x.inputs[0] if isinstance(x.op, ops.Reshape) else x
    if x.op.name != "sub":
        return None
    quantizer = _picked_from(x.inputs[0], 0)
    return quantizer if quantizer is _picked_from(x.inputs[1], 2) else None


def _steps_of_weights(scales: Node, quantizer: Node, layer: Node) -> Node | None:
    """Where `scales` is the input's scale times one number for each output, those numbers."""
    if scales.op.name != "mul":
        return None
    spatial_axes = 0 if isinstance(layer.op, ops.Linear) else layer.rank - 2
    per_output = layer.inputs[1].shape[:1] + (1,) * spatial_axes
    for scale, steps in (scales.inputs, scales.inputs[::-1]):
        size = count(steps.shape)
        fits = size == 1 or (
            size == per_output[0] and steps.shape[-len(per_output) :] == per_output
        )
        if steps.is_constant and fits and _picked_from(scale, 1) is quantizer:
            return steps
    return None
