"""A graph as text, for POOLBUILD_DEBUG=passes."""

from __future__ import annotations

import math

from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Symbolic, fixed_shape

_LONGEST_CONSTANT_SHOWN = 8


def graph_text(graph: Graph) -> str:
    """One line for each node, as `%3: float32[1, 8] = relu(%2)  # conv1`."""
    nodes = dict.fromkeys([*(port.node for port in graph.inputs), *graph.nodes])
    names = {node: f"%{number}" for number, node in enumerate(nodes)}
    lines = []
    for node in nodes:
        arguments = [names[source] for source in node.inputs] + _attributes(node)
        line = f"{names[node]}: {_type(node)} = {node.op.name}({', '.join(arguments)})"
        where = node.layer.name if node.layer else node.origin.tensor
        lines.append(f"{line}  # {where}" if where else line)
    lines += [f"output {port.name!r} = {names[port.node]}" for port in graph.outputs]
    return "\n".join(lines)


def _formula(element: object) -> str:
    return repr(element.polynomial if isinstance(element, Symbolic) else element)


def _type(node: Node) -> str:
    if node.dtype == "tuple":
        return repr(node.type)
    return f"{node.grid or node.dtype}[{', '.join(map(_formula, node.shape))}]"


def _attributes(node: Node) -> list[str]:
    if not node.is_known:
        return [f"{name}={value}" for name, value in node.op.params().items()]
    if math.prod(fixed_shape(node.shape)) > _LONGEST_CONSTANT_SHOWN:
        return ["..."]
    return [_formula(element) for element in node.known_value.reshape(-1).tolist()]
