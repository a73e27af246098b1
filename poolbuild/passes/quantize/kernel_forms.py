"""Rewriting quantised steps into the ones that targets have integer kernels for."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.grids import PROBABILITIES, Grid, Levels
from poolbuild.ir.nodes import Node, Origin, apply, node_of
from poolbuild.ir.windows import unit
from poolbuild.passes.layout.reshapes import merge_reshapes
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.quantize.activations import on_own_grid
from poolbuild.passes.quantize.roles import clip_bounds, divides_by_kernel, grid_of

# A larger average stays a pool, as a convolution would store this many cells for each channel.
_LARGEST_KERNEL = 4096


def with_ties_left_to_kernels(graph: Graph, target: Capabilities, levels: Levels) -> Graph:
    """For a target whose average of such `levels` rounds as `BreakTies` has it."""

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node.op, ops.BreakTies) or node.op.grid.dtype != levels:
            return None
        (pool,) = node.inputs
        is_on_levels = isinstance(pool.op, ops.Pool) and grid_of(pool.inputs[0]) == node.op.grid
        return pool if is_on_levels and not pool.origin.precise and target.is_native(pool) else None

    return graph.rewritten(rule)


def with_kernel_forms(graph: Graph, target: Capabilities, *, has_average_pool: bool) -> Graph:
    """`has_average_pool` says that the target has one on integers, which keeps its input's grid."""

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node.op, ops.FakeQuantize):
            return None
        (step,), grid = node.inputs, node.op.grid
        if (known := grid_of(step)) and known.signed == grid.signed:
            return step
        while _changes_nothing_on(grid, step):
            (step,) = step.inputs
        if (
            graph.uses[original.inputs[0]] == 1
            and step.inputs
            and (known := grid_of(step.inputs[0]))
        ):
            is_native = has_average_pool and known.signed == grid.signed and target.is_native(step)
            if other := _other_form(step, grid, keeps_pool=is_native):
                step = claimed(other, Origin(step.layer))
        return node.with_inputs((step,))

    return merge_reshapes(graph.rewritten(rule))


def _changes_nothing_on(grid: Grid, step: Node) -> bool:
    """Whether it is a ReLU or a clip whose work the ends of the grid do anyway."""
    bounds, margin = clip_bounds(step), grid.scale / 2
    return bounds is not None and bounds[0] < grid.low + margin and grid.high - margin < bounds[1]


def _other_form(step: Node, grid: Grid, *, keeps_pool: bool) -> Node | None:
    op, x = step.op, step.inputs[0]
    if step.origin.precise:
        return None
    if isinstance(op, ops.Pool) and not keeps_pool:
        return _average_as_convolution(x, op)
    if (
        isinstance(op, ops.ScaleShift)
        and x.rank > 2
        and all(v.is_constant for v in step.inputs[1:])
    ):
        return _scale_as_convolution(*step.inputs)
    if op.name == "silu":
        return x * apply(ops.FakeQuantize(PROBABILITIES), compose.unary("sigmoid", x))
    if (
        isinstance(op, ops.HardSigmoid)
        and op.alpha > 0
        and 0 <= grid.low < grid.high < 1 + grid.scale / 2
    ):
        # The sum is clipped by its grid, which is the result's over the slope.
        stretched = Grid(float(np.float32(grid.scale / op.alpha)), grid.zero_point, grid.dtype)
        shifted = apply(ops.FakeQuantize(stretched), x + _number(op.beta / op.alpha))
        return shifted * _number(op.alpha)
    return None


def _number(value: float) -> Node:
    return node_of(on_own_grid(np.array(value, np.float32)))


def _average_as_convolution(x: Node, op: ops.Pool) -> Node | None:
    """A kernel of ones sums exactly, and rounds once, straight onto the result's grid."""
    channels = x.shape[1]
    if op.kind != "average" or not divides_by_kernel(op) or op.cells > _LARGEST_KERNEL:
        return None
    if not isinstance(channels, int):
        return None
    ones = np.ones((channels, 1, *(window.kernel for window in op.windows)), np.int8)
    scale = np.full((1,) * ones.ndim, 1 / op.cells, np.float32)
    kernel = ops.Quantized(ones, scale, np.zeros(scale.shape, np.int8))
    return apply(ops.Conv(op.windows, channels), x, node_of(kernel))


def _scale_as_convolution(x: Node, scale: Node, shift: Node) -> Node:
    """A product and then a sum would be rounded twice. Each factor here is one exact step."""
    factors = scale.value.reshape(-1, *[1] * (x.rank - 1))
    steps = np.where(factors == 0, np.float32(1), np.abs(factors)) / np.float32(127)
    levels = (np.sign(factors) * 127).astype(np.int8)
    kernel = ops.Quantized(levels, steps, np.zeros_like(levels))
    return apply(ops.Conv(tuple(map(unit, x.shape[2:])), len(levels)), x, node_of(kernel), shift)
