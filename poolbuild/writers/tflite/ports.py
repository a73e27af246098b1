"""A subgraph's inputs and outputs, in the callers' types."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import may_be_empty
from poolbuild.writers.tflite.builder import DTYPES, TfliteBuilder
from poolbuild.writers.tflite.dialects import Dialect


def name_outputs(out: TfliteBuilder, graph: Graph, names: dict[str, str], dialect: Dialect) -> None:
    """Have the ops that can do so write straight into the outputs."""
    for port in graph.outputs:
        needs_copy = dialect.overwrites_outputs and graph.uses[port.node] > 1
        # LiteRT's Python API fails on an empty output that comes straight from a slice.
        needs_copy |= may_be_empty(port.node.shape)
        has_own_tensor = port.node.inputs and not isinstance(port.node.op, ops.Pick)
        if has_own_tensor and port.dtype == _held_as(port.node) and not needs_copy:
            out.output_names.setdefault(port.node, names[port.name])


def _held_as(node: Node) -> str:
    return node.grid.dtype if node.grid else DTYPES[node.dtype]


def _port_tensor(out: TfliteBuilder, port: Port, name: str) -> int:
    if port.grid:
        return out.on_grid(name, port.node.shape, port.grid)
    return out.tensor(name, port.node.shape, port.dtype)


def _converted(out: TfliteBuilder, port: Port, source: int, old: str, output: int, new: str) -> int:
    if port.grid:
        return out.add("QUANTIZE", [source], output)
    return out.cast(source, old, output, new)


def take_in(out: TfliteBuilder, port: Port, name: str) -> int:
    node, inner = port.node, _held_as(port.node)
    out.tensors[node] = tensor = _port_tensor(out, port, name)
    if port.dtype != inner:
        _converted(out, port, tensor, port.dtype, out.result(node), inner)
    return tensor


def give_out(out: TfliteBuilder, port: Port, name: str) -> int:
    node, inner = port.node, _held_as(port.node)
    if out.output_names.get(node) == name:
        return out[node]
    tensor = _port_tensor(out, port, name)
    if port.dtype != inner:
        return _converted(out, port, out[node], inner, tensor, port.dtype)
    # An input, a constant or another output: each output needs a tensor of its own.
    return out.copy(node, tensor)
