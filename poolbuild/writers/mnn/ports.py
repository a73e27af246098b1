"""A network's inputs and outputs: plain tensors, in the callers' types and order of axes."""

from __future__ import annotations

from collections import Counter

from poolbuild.ir import ops
from poolbuild.ir.axes import TO_NCHW, TO_NHWC
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import default
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder
from poolbuild.writers.mnn.emitters.arithmetic import cast_between
from poolbuild.writers.mnn.schema import DATA_TYPES, HELD_AS, Format

PORT_TYPES = ("float32", "int32", "uint8", "int8")


def nhwc_transposes(graph: Graph) -> dict[Node, Node]:
    """For each channels-last port, its transpose, which MNN does while it changes the layout."""
    found = {}
    used_once = {port.node for port in graph.inputs if graph.uses[port.node] == 1}
    for node in graph.nodes:
        if node.op == ops.Transpose(TO_NCHW) and node.inputs[0] in used_once:
            found[node.inputs[0]] = node
    for node, ports in Counter(port.node for port in graph.outputs).items():
        if node.op == ops.Transpose(TO_NHWC) and graph.uses[node] == ports:
            found[node] = node
    return found


def take_in(out: MnnBuilder, port: Port, name: str, transpose: Node | None) -> None:
    layout = Format.NHWC if transpose else Format.NCHW
    # With a flexible input's first shape here, a session runs before it is ever resized.
    shape = [default(size) for size in port.node.shape]
    parameters = schema.Input(dims=shape, dtype=DATA_TYPES[port.dtype], dformat=layout)
    tensor = out.add("Input", parameters, [], name, layout)
    out.name_port(tensor, name)
    held = HELD_AS[port.node.kind]
    if port.dtype != held:
        tensor = out.add("Cast", cast_between(port.dtype, held), [tensor], f"{name}/Cast", layout)
    if transpose in out.barriers.after:
        tensor = out.through_barrier(out.converted(tensor, Format.NCHW), port.node)
    out.tensors[transpose or port.node] = tensor


def give_out(out: MnnBuilder, port: Port, name: str, transpose: Node | None) -> None:
    if transpose in out.barriers.before:
        tensor = out.through_barrier(out.tensor(port.node.inputs[0]), port.node)
        tensor = out.converted(tensor, Format.NHWC)
    else:
        tensor = (
            out.tensor(transpose.inputs[0], Format.NHWC) if transpose else out.tensor(port.node)
        )
    held = HELD_AS[port.node.kind]
    if port.dtype != held:
        tensor = out.add("Cast", cast_between(held, port.dtype), [tensor], name, tensor.format)
    elif tensor in out.ports or port.node.is_constant:
        tensor = out.add("Identity", None, [tensor], name, tensor.format)
    out.name_port(tensor, name)
