"""Laying out an .aimodel."""

from __future__ import annotations

import re
from functools import partial

from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.writers.aimodel import mlir
from poolbuild.writers.aimodel.asset import metadata_of, save_asset
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.aimodel.emitters import OPS, POOLS
from poolbuild.writers.aimodel.faults import guards
from poolbuild.writers.aimodel.faults.records import FAULTS
from poolbuild.writers.aimodel.passes import PASSES
from poolbuild.writers.base import Draft, Lowered, Writer
from poolbuild.writers.names import Namer, PortNames
from poolbuild.writers.neural_engine import off_the_neural_engine
from poolbuild.writers.own_states import OwnStates, own_states

_MAX_RANK = 8


def capabilities(options: ArtifactOptions) -> Capabilities:
    return Capabilities(
        "aimodel",
        OPS.has,
        POOLS,
        _MAX_RANK,
        flexible=True,
        has_functions=True,
        has_half_rms_norm=True,
        holds_weights=lambda node, weights: True,
        has_four_bits=lambda node: True,
        has_tables=options.int4_form == "tables",
        integers="long",
        takes_longs=guards.takes_longs,
    )


def write(lowered: Lowered, options: ArtifactOptions) -> Draft:
    program, states = lowered.program, own_states(lowered)
    # A port keeps its name, whatever it is. Inner tensors get plain ones.
    ports = states.named(Namer().for_ports(program))
    namer = Namer(partial(re.sub, r"(?a)\W", "_"))
    for name in dict.fromkeys((*ports.inputs.values(), *ports.outputs.values())):
        namer.fresh(name)
    whole = MlirBuilder(OPS, lowered, namer)
    functions = []
    tensors: dict[Node, str] = {}
    for name, graph in program.functions.items():
        out = whole.for_function()
        functions.append(_function(out, name, graph, ports, states))
        tensors |= out.named
    text = "\n".join(["module {", *whole.composites, *functions, f"}} {mlir.NOWHERE}"])
    save = partial(save_asset, text, whole.weights, metadata_of(program.first, options))
    off = off_the_neural_engine(lowered, is_in_fp32=options.precision == "fp32")
    draft = whole.draft({}, ports, tensors, requires="iOS27", off_accelerator=off)
    return states.noted_in(draft._replace(save=save))


def _function(
    out: MlirBuilder, name: str, graph: Graph, names: PortNames, states: OwnStates
) -> str:
    taken, given = states.ports_of(graph)
    for port in taken:
        out.tensors[port.node] = out.new_value(port.dtype, port.node.shape)
    arguments = {names.inputs[port.name]: out.tensors[port.node] for port in taken}
    used = states.used_by(graph)
    handles = {x: out.new_value(x.dtype, x.shape)._replace(is_handle=True) for x in used}
    tokens = {state: out.on_state("create_token", []) for state in used}
    for state, node in states.read_by(graph).items():
        out.tensors[node] = old = out.new_value(state.dtype, state.shape)
        tokens[state] = out.on_state("read_handle", [handles[state], tokens[state]], old)
    out.emit_function(graph)
    results = {names.outputs[port.name]: out.value_of(port.node, port.dtype) for port in given}
    for state, node in states.written_by(graph).items():
        new = out.value_of(node, state.dtype)
        tokens[state] = out.on_state("write_handle", [handles[state], new, tokens[state]])
    for state in used:
        own = names.inputs[state.input]
        arguments[own], results[own] = handles[state], tokens[state]
    return mlir.graph(name, arguments, results, [*out.constants, *out.operations])


WRITER = Writer(capabilities, write, PASSES, FAULTS)
