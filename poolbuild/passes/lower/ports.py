"""The element types of an artifact's inputs and outputs.

Before: input ids (int64), for a target that has no such type
After:  input ids (int32)
"""

from __future__ import annotations

from poolbuild.ir.graph import Graph, Port
from poolbuild.passes.lower.capabilities import Capabilities

_NEAREST = {"float": "float32", "int": "int32", "bool": "float32"}


def with_port_types(graph: Graph, target: Capabilities, notes: list[str]) -> Graph:
    """Give each port its source's type where the target holds it, else the nearest, with a note."""
    if target.port_types is None:
        return graph
    sides: list[list[Port]] = []
    for side, ports in (("input", graph.inputs), ("output", graph.outputs)):
        sides.append([])
        for port in ports:
            dtype = port.dtype if port.dtype in target.port_types else _NEAREST[port.node.kind]
            if dtype != port.dtype:
                notes.append(
                    f"{side} {port.name!r} is {dtype} in {target.target}, which has no {port.dtype}"
                )
            sides[-1].append(port._replace(dtype=dtype))
    return graph.with_ports(*sides)
