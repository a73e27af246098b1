"""What part a node plays in a quantised network."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node
from poolbuild.ir.tensors import Array

# The sum that a bias is added to needs room too.
LARGEST_BIAS = 2**30


def is_quantized(graph: Graph) -> bool:
    return any(node.op.has("quantized") for node in graph.nodes)


def has_grids(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.FakeQuantize) for node in graph.nodes)


def is_weighted(node: Node) -> bool:
    """Whether it is a convolution or a linear layer whose weights and bias are constants."""
    is_layer = isinstance(node.op.core, ops.Conv | ops.ConvTranspose | ops.Linear)
    return is_layer and all(x.is_constant for x in node.inputs[1:])


def only_user(node: Node, graph: Graph) -> Node | None:
    users = graph.users.get(node, ())
    return users[0] if graph.uses[node] == len(users) == 1 else None


def outputs_axis(layer: Node) -> int:
    """The axis of a layer's weights that runs over its output channels."""
    return int(isinstance(layer.op.core, ops.ConvTranspose))


def clip_bounds(node: Node) -> tuple[float, float] | None:
    """The range that a ReLU or a clip of floats keeps."""
    if isinstance(node.op, ops.Clip):
        return node.op.low, node.op.high
    return (0, float("inf")) if node.op.name == "relu" and node.kind == "float" else None


def keeps_grid(node: Node) -> bool:
    """Whether it only picks among the elements of its first input, or adds zeros to them."""
    op = node.op.core
    if isinstance(op, ops.Pad):
        return op.mode != "constant" or op.value == 0
    if isinstance(op, ops.Pool):
        return op.kind == "max" and not any(window.has_empty_windows for window in op.windows)
    if isinstance(op, ops.Resize):
        return op.mode == "nearest"
    return op.moves_data and not isinstance(op, ops.Concat) and node.kind == "float"


def grid_of(x: Node) -> Grid | None:
    """The grid that all of a tensor's values are known to lie on."""
    while x.inputs and keeps_grid(x):
        x = x.inputs[0]
    return x.op.grid if isinstance(x.op, ops.FakeQuantize) else None


def divides_by_kernel(op: ops.Pool) -> bool:
    """Whether every window of an average has the same divisor, as in a convolution."""
    return all(
        not window.is_padded or (op.divisor == "padded" and window.overhang == 0)
        for window in op.windows
    )


def bias_steps(layer: Node, input_grid: Grid) -> Array:
    """For each output channel, what one unit of an integer kernel's sum stands for."""
    weights, axis = layer.inputs[1].quantized, outputs_axis(layer)
    assert weights
    return np.asarray(weights.per_channel(axis).scale.reshape(-1) * np.float32(input_grid.scale))


def bias_levels(layer: Node, input_grid: Grid) -> Array | None:
    """The layer's bias in those units, or None if it doesn't fit the kernel's 32 bits."""
    steps = bias_steps(layer, input_grid)
    bias = layer.inputs[2].value if len(layer.inputs) > 2 else np.zeros(len(steps))
    if len(bias) != len(steps):
        return None
    with np.errstate(all="ignore"):
        levels = np.rint(bias / steps.astype(np.float64))
    return levels.astype(np.int32) if (np.abs(levels) <= LARGEST_BIAS).all() else None


def quantized_table(node: Node) -> ops.Quantized | None:
    """The table, where the node looks up rows of a quantised matrix."""
    is_lookup = node.op == ops.Gather(0) and node.inputs[0].rank == 2
    return node.inputs[0].quantized if is_lookup else None
