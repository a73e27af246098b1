"""Finding the steps that a target runs on integers. It is the last pass before writing.

Each such step gets a grid in its type. A `FakeQuantize` remains only where floats become levels or
the grid changes, and an `AsFloats` stands where levels become floats again.

Before: y = exp(fake_quantize(conv(fake_quantize(x))))
After:  y = exp(as_floats(conv(fake_quantize(x)))), where conv takes and gives levels
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.grids import Grid, Levels
from poolbuild.ir.nodes import BETWEEN_LAYERS, Node, Origin
from poolbuild.passes.quantize.roles import clip_bounds, has_grids, keeps_grid

# Given a step whose computed floats all have grids, and the grid that its readers want if any:
# the grid on which the target's kernel gives its result, or None if it has no such kernel.
Kernels: TypeAlias = Callable[[Node, Grid | None], Grid | None]


def to_integer_kernels(graph: Graph, kernels: Kernels, levels: Levels) -> Graph:
    if not has_grids(graph):
        return graph
    converter = _Converter(graph, kernels, levels)
    done = graph.rebuilt(converter.build)
    return done.with_ports(done.inputs, [converter.given_out(port) for port in done.outputs])


def _on(node: Node, grid: Grid | None, inputs: tuple[Node, ...], origin: Origin) -> Node:
    return Node(node.op, inputs, node.type._replace(grid=grid), origin)


def _is_computed(x: Node) -> bool:
    return x.kind == "float" and not x.is_constant


class _Converter:
    """Rebuilds a graph so that the steps between two roundings take and give levels."""

    def __init__(self, graph: Graph, kernels: Kernels, levels: Levels) -> None:
        self._kernels, self._levels = kernels, levels
        self._fed = {port.node: port.grid.held_as(levels) for port in graph.inputs if port.grid}
        # Floats that lie on a grid, because a step with no integer kernel only moved levels.
        self._lying_on: dict[Node, Grid] = {}
        self._converted: dict[tuple[Node, Grid | None], Node] = {}
        # For a tensor that is only ever read once it is rounded, the step that rounds it.
        self._rounded_by: dict[Node, Node] = {}
        self._is_rounded_next: set[Node] = set()
        for node in reversed(graph.nodes):
            if graph.uses[node] == len(graph.users[node]):
                self._find_rounding(node, graph.users[node])

    def _find_rounding(self, node: Node, users: list[Node]) -> None:
        readers = [user for user in users if not isinstance(user.op, ops.SizeOf)]
        steps = [self._rounding_through(reader) for reader in readers]
        if steps and steps[0] and all(step and step.op == steps[0].op for step in steps):
            self._rounded_by[node] = steps[0]
            self._is_rounded_next.update([node] if steps[0] is readers[0] else [])

    def _rounding_through(self, reader: Node) -> Node | None:
        """Rounding before these steps gives the same as rounding after them."""
        if isinstance(reader.op, ops.FakeQuantize):
            return reader
        is_cut_or_join = isinstance(reader.op, ops.Slice | ops.Concat)
        commutes = is_cut_or_join or reader.op.has("rearranges") or clip_bounds(reader)
        return self._rounded_by.get(reader) if commutes else None

    def build(self, original: Node, inputs: tuple[Node, ...]) -> Node:
        op = original.op
        if not inputs:
            grid = self._fed.get(original)
            return _on(original, grid, (), original.origin) if grid else original
        if isinstance(op, ops.FakeQuantize):
            return self._as(inputs[0], op.grid.held_as(self._levels), original.origin)
        if isinstance(op, ops.SizeOf):
            return original.with_inputs(inputs)
        integer = self._on_integers(original, inputs) if original.kind == "float" else None
        if integer:
            return integer
        node = original.with_inputs(tuple(self._as(x, None) for x in inputs))
        if keeps_grid(node) and (grid := inputs[0].grid or self._lying_on.get(inputs[0])):
            self._lying_on[node] = grid
        return node

    def _on_integers(self, original: Node, inputs: tuple[Node, ...]) -> Node | None:
        rounding = self._rounded_by.get(original)
        wanted = (
            rounding.op.grid.held_as(self._levels)
            if rounding and isinstance(rounding.op, ops.FakeQuantize)
            else None
        )
        if wanted:
            inputs = tuple(self._as(x, self._lying_on.get(x, x.grid)) for x in inputs)
        computed = list(filter(_is_computed, inputs))
        is_on_levels = bool(computed) and all(x.grid for x in computed)
        # Levels are a quarter of the bytes to move, so floats are rounded before they are moved.
        is_moved_early = not is_on_levels and original.op.has("rearranges")
        if (
            wanted
            and computed
            and (is_moved_early or (is_on_levels and isinstance(original.op, ops.Concat)))
        ):
            inputs = tuple(self._as(x, wanted) if _is_computed(x) else x for x in inputs)
        elif not is_on_levels or original.origin.precise:
            return None
        if isinstance(original.op.core, ops.Binary | ops.MatMul):
            inputs = tuple(_with_grid_if_it_has_one(x, self._levels) for x in inputs)
        grid = self._kernels(original.with_inputs(inputs), wanted)
        if grid is None:
            return None
        origin = original.origin
        if rounding and grid == wanted and original in self._is_rounded_next:
            origin = origin._replace(tensor=rounding.origin.tensor, axes=rounding.origin.axes)
        elif rounding or not keeps_grid(original):
            # It is no longer the source's tensor, which was not yet rounded.
            origin = origin._replace(tensor=None, axes=None)
        return _on(original, grid, inputs, origin)

    def _as(self, x: Node, grid: Grid | None, origin: Origin | None = None) -> Node:
        """The tensor on this grid, or as floats."""
        if x.grid == grid:
            return x
        if (x, grid) not in self._converted:
            op = ops.FakeQuantize(grid) if grid else ops.AsFloats()
            self._converted[x, grid] = Node(
                op, (x,), x.type._replace(grid=grid), origin or Origin(BETWEEN_LAYERS)
            )
        return self._converted[x, grid]

    def given_out(self, port: Port) -> Port:
        return port._replace(
            node=self._as(port.node, port.grid and port.grid.held_as(self._levels))
        )


def _with_grid_if_it_has_one(x: Node, levels: Levels) -> Node:
    """A quantised constant with one scale can be an operand of an integer kernel as it is."""
    values = x.quantized
    if not values or values.scale.size != 1 or values.scale.item() <= 0:
        return x
    values = values.signed() if levels == "int8" else values.unsigned()
    grid = Grid(values.scale.item(), values.zero_point.item(), levels)
    return Node(values, (), x.type._replace(grid=grid))
