"""The element types of an artifact's inputs and outputs.

Before: input ids (int64), for a target that has no such type
After:  input ids (int32)
"""

from __future__ import annotations

from poolbuild.errors import listing
from poolbuild.ir.graph import Graph, Port
from poolbuild.passes.lower.capabilities import Capabilities

_NEAREST = {"float": "float32", "int": "int32", "bool": "float32"}


def with_int32_ports(graph: Graph) -> Graph:
    inputs, outputs = (
        [port._replace(dtype="int32") if port.dtype == "int64" else port for port in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    return graph.with_ports(inputs, outputs)


def with_port_types(graph: Graph, target: Capabilities, notes: list[str]) -> Graph:
    """Give each port its source's type where the target holds it, else the nearest, with a note."""
    if target.port_types is None:
        return graph
    sides: list[list[Port]] = []
    for side, ports in (("input", graph.inputs), ("output", graph.outputs)):
        sides.append([])
        changed: dict[tuple[str, str], list[str]] = {}
        for port in ports:
            dtype = port.dtype if port.dtype in target.port_types else _NEAREST[port.node.kind]
            if dtype != port.dtype:
                changed.setdefault((port.dtype, dtype), []).append(port.name)
            sides[-1].append(port._replace(dtype=dtype))
        notes += (
            f"{_subject(side, names)} {new} in {target.target}, which has no {old}"
            for (old, new), names in changed.items()
        )
    return graph.with_ports(*sides)


def _subject(side: str, names: list[str]) -> str:
    return f"{side} {listing(names)} is" if len(names) == 1 else f"{side}s {listing(names)} are"
