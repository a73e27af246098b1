"""The levels that remain once a source is merged: at its ports, and where it computes on them."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node, apply, placeholder


def with_quantized_ports(graph: Graph) -> Graph:
    """For a format whose ports can have a grid. The graph then takes and gives their floats.

    Before: input q (int8); x = dequantize(q)
    After:  input x (int8, on that grid)
    """
    inputs = []
    floats: dict[Node, Node] = {}
    for port in graph.inputs:
        readers = graph.users.get(port.node, [])
        first = readers[0].op if readers and graph.uses[port.node] == len(readers) else None
        if isinstance(first, ops.Dequantize) and all(x.op == first for x in readers):
            values = placeholder(port.node.shape)
            floats |= dict.fromkeys(readers, values)
            port = port._replace(node=values, grid=first.grid)
        inputs.append(port)
    inner = graph.rebuilt(lambda node, sources: floats.get(node) or node.with_inputs(sources))
    outputs = [
        port._replace(node=port.node.inputs[0], grid=op.grid)
        if isinstance(op := port.node.op, ops.Quantize) and port.dtype == op.grid.dtype
        else port
        for port in inner.outputs
    ]
    return inner.with_ports(inputs, outputs)


def with_levels_as_arithmetic(graph: Graph) -> Graph:
    """Before: q = quantize(x)
    After:  q = cast(clip(round(x / scale) + zero_point))
    """

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        op = original.op
        if isinstance(op, ops.Pick) and isinstance(inputs[0].op, ops.Tuple):
            return inputs[0].inputs[op.index]
        if isinstance(op, ops.Quantize):
            result = compose.cast(_levels_of(inputs[0], op.grid), op.grid.dtype)
        elif isinstance(op, ops.Dequantize):
            result = _values_of(compose.cast(inputs[0], "float32"), op.grid)
        elif isinstance(op, ops.DynamicQuantize):
            result = _dynamic_levels(inputs[0])
        else:
            return original.with_inputs(inputs)
        return claimed(compose.precise(result, *inputs), original.origin)

    return graph.rebuilt(build)


def with_rounding_as_arithmetic(graph: Graph) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        return (
            rounded(node.inputs[0], node.op.grid) if isinstance(node.op, ops.FakeQuantize) else None
        )

    return graph.rewritten(rule)


def rounded(x: Node, grid: Grid) -> Node:
    return compose.precise(_values_of(_levels_of(x, grid), grid), x)


def _levels_of(x: Node, grid: Grid) -> Node:
    steps = compose.unary("round", x / grid.scale)
    return compose.clip(steps + grid.zero_point if grid.zero_point else steps, *grid.level_range)


def _values_of(levels: Node, grid: Grid) -> Node:
    return (levels - grid.zero_point if grid.zero_point else levels) * grid.scale


def _dynamic_levels(x: Node) -> Node:
    flat = compose.reshape(x, (-1,))
    low = compose.binary("min", compose.reduce("min", flat, [0]), 0)
    high = compose.binary("max", compose.reduce("max", flat, [0]), 0)
    scale = (high - low) / 255 + compose.holds("equal", high, low)
    zero_point = compose.unary("round", low * -1 / scale)
    levels = compose.clip(compose.unary("round", flat / scale) + zero_point, 0, 255)
    return apply(
        ops.Tuple(),
        compose.cast(compose.reshape(levels, x.shape), "uint8"),
        compose.reshape(scale, ()),
        compose.cast(compose.reshape(compose.clip(zero_point, 0, 255), ()), "uint8"),
    )
