"""One function of an ML Program: its inputs and states, its steps, and its outputs."""

from __future__ import annotations

from typing import Any

from poolbuild.ir.graph import Graph
from poolbuild.passes.states import is_updated_in_place
from poolbuild.writers.coreml.forms import unread_inputs
from poolbuild.writers.coreml.interface import Interface
from poolbuild.writers.mlpackage import mil
from poolbuild.writers.mlpackage.builder import MilBuilder, Var


def write_function(out: MilBuilder, function: Any, graph: Graph, interface: Interface) -> None:
    """`function` is a message of Apple's, which has its opset and nothing else."""
    out.start_function(block := function.block_specializations[function.opset])
    (inputs, outputs), states = interface.ports, interface.states
    taken, given = states.ports_of(graph)
    for port in taken:
        out.tensors[port.node] = x = Var(inputs[port.name], port.dtype, port.node.shape)
        function.inputs.add(name=x.name, type=mil.tensor_type(x.dtype, x.shape))
    held = {x: Var(inputs[x.input], x.dtype, x.shape) for x in states.used_by(graph)}
    for x in held.values():
        function.inputs.add(name=x.name, type=mil.state_type(x.dtype, x.shape))
    old, new = states.read_by(graph), states.written_by(graph)
    for state, node in old.items():
        out.tensors[node] = out.read_state(held[state])
        if state in new and is_updated_in_place(graph, node, new[state]):
            out.in_place.setdefault(new[state], held[state])
    for node in unread_inputs(graph):
        out.touch(node)
    tensors_out = [port for port in given if not port.labels]
    for port in tensors_out:
        if out.dtype(port.node) == port.dtype and port.node not in out.in_place:
            out.output_names.setdefault(port.node, outputs[port.name])

    in_place = set(out.in_place.values())
    out.emit_function(graph)
    for state, node in new.items():
        if held[state] not in in_place:
            out.write_state(held[state], node)
    for port in tensors_out:
        out.expose(port, outputs[port.name])
    if (scores := interface.scores) and scores in given:
        out.classify(scores, interface.top_label, outputs[scores.name])
        block.outputs.extend([interface.top_label, outputs[scores.name]])
    block.outputs.extend(outputs[port.name] for port in tensors_out)
