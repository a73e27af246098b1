"""Finding the inputs that pick a branch, such as a sample rate, and values that reach each one."""

from __future__ import annotations

from collections.abc import Iterator

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.sizes import count
from poolbuild.verify.inputs.padding_masks import comes_from

_MOST_VALUES = 8


def switch_settings(graph: Graph) -> Iterator[tuple[str, float]]:
    """An input's name, and a value to try."""
    deciding = walk(node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.If))
    for port in graph.inputs:
        if count(port.node.shape) != 1 or port.node not in deciding:
            continue
        values = {0.0, 1.0} if port.node.kind == "bool" else set()
        for test in (node for node in deciding if node.op.has("compares")):
            x, bound = sorted(test.inputs, key=lambda each: each.is_constant)
            if bound.is_constant and comes_from(x, port.node):
                steps = (0, 1) if test.op.name == "equal" else (-1, 0, 1)
                values.update(bound.value.flat[0].item() + step for step in steps)
        yield from ((port.name, value) for value in sorted(values)[:_MOST_VALUES])
