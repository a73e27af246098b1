"""Imitating, on the source's own steps, what a quantised artifact rounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.tensors import Array
from poolbuild.passes.quantize.weight_levels import BLOCK
from poolbuild.verify.rounding.source_levels import asks_for_dynamic_input
from poolbuild.writers.base import Rounding

# The axis of a product's weights that runs over its outputs.
OUTPUTS_AXIS = {ops.Conv: 0, ops.Linear: 0, ops.ConvTranspose: 1, ops.MatMul: -1}
_LARGEST_LEVEL = {8: 127, 7: 64, 4: 7.5}

# Gives random numbers from -1 to 1, in a shape.
Draw = Callable[[tuple[int, ...]], Array]


class Imitation:
    """Without `draw` it rounds to the nearest level. With it, it moves values by up to a step."""

    def __init__(self, rounding: Rounding, draw: Draw | None = None) -> None:
        self._rounding, self._draw = rounding, draw

    def inputs(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        """The node's inputs, as its kernel would see them."""
        values = list(inputs)
        layer = node.layer.name if node.layer else ""
        bits = self._rounding.bits.get(layer, 0)
        for position, axis in _weights_of(node) if bits else ():
            values[position] = self._weights(values[position], axis, bits)
        is_product = type(node.op) in OUTPUTS_AXIS or isinstance(node.op, ops.Recurrent)
        is_dynamic = layer in self._rounding.dynamic or bits == 4
        if is_product and (is_dynamic or asks_for_dynamic_input(node.inputs[1])):
            values[0] = self._dynamic(values[0], by_row=isinstance(node.op, ops.Linear))
        if self._draw and isinstance(node.op, ops.Quantize | ops.FakeQuantize):
            values[0] = self._moved(values[0], node.op.grid.scale)
        if self._draw and isinstance(node.op, ops.DynamicQuantize):
            values[0] = self._dynamic(values[0], by_row=False)
        return values

    def result(self, node: Node, value: Array) -> Array:
        """A kernel rounds in more than one place, so its result may be on the next level."""
        grid = self._rounding.grids.get(node.origin.tensor or "")
        if grid and self._draw and value.dtype.kind == "f":
            value = self._moved(value, grid.scale)
        return self.on_grid(node, value)

    def on_grid(self, node: Node, value: Array) -> Array:
        grid = self._rounding.grids.get(node.origin.tensor or "")
        return grid.values_of(grid.levels_of(value)) if grid and node.kind == "float" else value

    def _weights(self, weights: Array, axis: int, bits: int) -> Array:
        rows = np.moveaxis(weights, axis, 0)
        has_blocks = bits == 4 and rows.shape[1] % BLOCK == 0
        blocks = rows.reshape(len(rows), rows.shape[1] // BLOCK if has_blocks else 1, -1)
        steps = np.abs(blocks).max(2, keepdims=True) / np.float32(_LARGEST_LEVEL[bits])
        return np.moveaxis(self._moved(blocks, steps).reshape(rows.shape), 0, axis)

    def _dynamic(self, x: Array, *, by_row: bool) -> Array:
        # Runtimes differ in what shares a scale. The coarsest has one for the whole tensor.
        axis = -1 if by_row and not self._draw else None
        return self._moved(x, np.abs(x).max(axis, keepdims=True, initial=0) / np.float32(127))

    def _moved(self, values: Array, steps: Array | float) -> Array:
        with np.errstate(all="ignore"):
            if self._draw:
                return np.asarray(values + self._draw(values.shape) * steps * (values != 0))
            return np.asarray(np.rint(values / np.where(steps, steps, 1)) * steps, values.dtype)


def _weights_of(node: Node) -> list[tuple[int, int]]:
    """The position of each input that holds learned floats, and the axis that has their scales."""
    places = []
    if type(node.op) in OUTPUTS_AXIS:
        places = [(1, OUTPUTS_AXIS[type(node.op)])]
    elif isinstance(node.op, ops.Recurrent):
        places = [(1, 0), (2, 0)]
    elif isinstance(node.op, ops.Gather):
        places = [(0, 0)]
    return [
        (at, axis)
        for at, axis in places
        if (x := node.inputs[at]).is_constant and x.kind == "float" and x.rank > 1
    ]
