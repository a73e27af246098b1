"""Choosing the tensors that `int8-full` rounds, and their grids.

Every convolution and linear layer takes and gives a tensor on a grid. A lighter step, such as an
addition or a pool, does so only if it lies between such layers. Next to a float step it would lose
accuracy and gain no speed, which keeps a transformer's residual stream in floats.

Before: y = relu(conv(x))
After:  y = fake_quantize(relu(conv(fake_quantize(x))))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import Grid, grid_over
from poolbuild.ir.nodes import BETWEEN_LAYERS, Node, Origin, node_of
from poolbuild.ir.sizes import count
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Ranges
from poolbuild.passes.precision.plan import Plan
from poolbuild.passes.quantize.roles import (
    clip_bounds,
    divides_by_kernel,
    grid_of,
    is_weighted,
    keeps_grid,
    only_user,
)

# Tensors whose ranges differ by more than this share no grid. A detector joins boxes of up to 640
# with scores below 1, and every score would be rounded to 0.
_LARGEST_RATIO = 16


def tensors_to_measure(graph: Graph) -> set[str]:
    """The names of all the tensors whose ranges `with_grids` may ask for."""
    steps = [node for node in graph.nodes if is_weighted(node) or _is_light(node)]
    tensors = (x for node in steps for x in (node, *_computed(node)))
    return {name for x in tensors if (name := _name_of(x, graph))}


def with_grids(graph: Graph, ranges: Ranges, plan: Plan) -> tuple[Graph, dict[str, Grid]]:
    """Also gives the grid of each tensor that it rounds, by the tensor's name in the source."""
    placer = _Placer(graph, {name: (low, high) for name, low, high in ranges}, plan)
    return graph.rebuilt(placer.build), placer.grids_by_name


def _is_light(node: Node) -> bool:
    return node.kind == "float" and node.op.has("runs_on_levels") and not keeps_grid(node)


def _computed(node: Node) -> list[Node]:
    return [x for x in node.inputs if x.kind == "float" and not x.is_constant]


def _name_of(node: Node, graph: Graph) -> str | None:
    """The source's name for the tensor, or for a neighbour that holds the same values."""
    before = after = node
    while not before.origin.tensor and before.op.has("rearranges"):
        before = before.inputs[0]
    while (
        not after.origin.tensor and (user := only_user(after, graph)) and user.op.has("rearranges")
    ):
        after = user
    return before.origin.tensor or after.origin.tensor


class _Placer:
    """Decides which steps run on integers, and inserts the rounding around them."""

    def __init__(self, graph: Graph, ranges: Mapping[str, tuple[float, float]], plan: Plan) -> None:
        self._graph, self._ranges, self._plan = graph, ranges, plan
        self.grids_by_name: dict[str, Grid] = {}
        self._rounded_inputs: dict[Node, Node] = {}
        candidates = {node for node in graph.nodes if self._can_be_integer(node)}
        # A ReLU that is all that reads a step is a part of it: only its result is rounded.
        self._fused: dict[Node, Node] = {}
        for node in graph.nodes:
            before = node.inputs[0] if clip_bounds(node) else None
            if before in candidates and node in candidates and only_user(before, graph):
                self._fused[node] = before
                candidates.remove(node)
        self._integer = self._between_layers(candidates)
        # The grid of each step's result, or None where it is that of the step's input.
        self._grids: dict[Node, Grid | None] = {}
        ends = {step: activation for activation, step in self._fused.items()}
        for node in filter(self._integer.__contains__, reversed(graph.nodes)):
            self._choose_grid(node, ends.get(node, node))

    def _range(self, node: Node) -> tuple[float, float] | None:
        if node.is_constant:
            return float(node.value.min()), float(node.value.max())
        return self._ranges.get(_name_of(node, self._graph) or "")

    def _peak(self, node: Node) -> float:
        return max(map(abs, self._range(node) or (0,)))

    def _can_be_integer(self, node: Node) -> bool:
        if node.origin.precise or not (is_weighted(node) or _is_light(node)) or 0 in node.shape:
            return False
        # A light step follows its neighbours, unless it has a precision of its own.
        wanted = self._plan.of(node) if is_weighted(node) else self._plan.own(node)
        if wanted not in ("int8-full", None):
            return False
        if not all(grid_of(x) or self._range(x) for x in (node, *_computed(node))):
            return False
        constants = [x for x in node.inputs if x.is_constant]
        if isinstance(node.op, ops.Concat):
            peaks = list(map(self._peak, node.inputs))
            return not constants and max(peaks) <= _LARGEST_RATIO * min(peaks)
        if isinstance(node.op, ops.Binary) and constants:
            if node.op.name == "mul":
                return count(constants[0].shape) == 1 and np.isfinite(self._peak(constants[0]))
            return self._peak(constants[0]) <= _LARGEST_RATIO * self._peak(_computed(node)[0])
        return bool(_computed(node))

    def _between_layers(self, candidates: set[Node]) -> set[Node]:
        """Drops each light step that has a float step beside it, until there is none."""
        makers: dict[Node, Node] = {}
        neighbours: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in self._graph.nodes:
            if node in self._fused or (node.inputs and keeps_grid(node)):
                makers[node] = makers.get(node.inputs[0], node.inputs[0])
                continue
            for maker in (makers.get(x, x) for x in _computed(node)):
                neighbours[node].append(maker)
                neighbours[maker].append(node)
        given = ops.FakeQuantize | ops.Input
        floats = [x for x in neighbours if x not in candidates and not isinstance(x.op, given)]
        kept = set(candidates)
        while floats:
            for other in neighbours[floats.pop()]:
                if other in kept and not is_weighted(other):
                    kept.remove(other)
                    floats.append(other)
        return kept

    def _choose_grid(self, step: Node, end: Node) -> None:
        user = only_user(end, self._graph)
        if user and isinstance(user.op, ops.FakeQuantize):
            return
        op = step.op
        if step is end and op.fixed_grid:
            self._grids[end] = op.fixed_grid
        elif isinstance(op, ops.Resize) or (isinstance(op, ops.Pool) and not divides_by_kernel(op)):
            # Their kernels can't change the grid.
            self._grids[end] = None
        elif user and isinstance(user.op, ops.Concat) and self._grids.get(user):
            self._grids[end] = self._grids[user]
        else:
            self._grids[end] = grid_over(*self._range(end) or ())

    def build(self, original: Node, inputs: tuple[Node, ...]) -> Node:
        if original in self._integer:
            pairs = zip(original.inputs, inputs, strict=True)
            inputs = tuple(self._operand(original, old, new) for old, new in pairs)
        node = original.with_inputs(inputs)
        if original not in self._grids:
            return node
        step = inputs[0] if original in self._fused else node
        grid = self._grids[original] or grid_of(step.inputs[0])
        assert grid
        unnamed = node.with_origin(node.origin._replace(tensor=None, axes=None))
        return self._rounded(unnamed, grid, original, node.origin)

    def _operand(self, user: Node, original: Node, x: Node) -> Node:
        if x.is_constant and isinstance(user.op, ops.Binary) and not x.quantized:
            return node_of(on_own_grid(x.value))
        if x.is_constant or x.kind != "float" or isinstance(x.op, ops.FakeQuantize):
            return x
        if x not in self._rounded_inputs:
            grid = grid_of(x) or grid_over(*self._range(original) or ())
            self._rounded_inputs[x] = self._rounded(x, grid, original, Origin(BETWEEN_LAYERS))
        return self._rounded_inputs[x]

    def _rounded(self, x: Node, grid: Grid, original: Node, origin: Origin) -> Node:
        if not grid_of(x) and (name := _name_of(original, self._graph)):
            self.grids_by_name[name] = grid
        return Node(ops.FakeQuantize(grid), (x,), x.type, origin)


def on_own_grid(values: Array) -> ops.Quantized:
    """A constant operand of an integer kernel, with one scale. A single number is exact."""
    grid = grid_over(float(values.min()), float(values.max()))
    ones = np.ones((1,) * values.ndim, np.int8)
    levels = grid.levels_of(values).astype(np.int8)
    return ops.Quantized(
        levels, np.asarray(ones * np.float32(grid.scale)), np.asarray(ones * grid.zero_point)
    )
