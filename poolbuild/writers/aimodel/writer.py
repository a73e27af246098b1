"""Laying out an .aimodel."""

from __future__ import annotations

import re
from functools import partial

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
from poolbuild.writers.names import Namer
from poolbuild.writers.neural_engine import off_the_neural_engine

_MAX_RANK = 8


def capabilities(options: ArtifactOptions) -> Capabilities:
    return Capabilities(
        "aimodel",
        OPS.has,
        POOLS,
        _MAX_RANK,
        flexible=True,
        has_half_rms_norm=True,
        holds_weights=lambda node, weights: True,
        has_four_bits=lambda node: True,
        integers="long",
        takes_longs=guards.takes_longs,
    )


def write(lowered: Lowered, options: ArtifactOptions) -> Draft:
    graph = lowered.program.first
    # A port keeps its name, whatever it is. Inner tensors get plain ones.
    inputs, outputs = ports = Namer().for_ports(lowered.program)
    namer = Namer(partial(re.sub, r"(?a)\W", "_"))
    for name in (*inputs.values(), *outputs.values()):
        namer.fresh(name)
    out = MlirBuilder(OPS, lowered, namer)
    for port in graph.inputs:
        out.tensors[port.node] = out.new_value(port.dtype, port.node.shape)
    given = {inputs[port.name]: out.tensors[port.node] for port in graph.inputs}
    out.emit_function(graph)
    results = {outputs[port.name]: out.value_of(port.node, port.dtype) for port in graph.outputs}
    main = mlir.graph("main", given, results, [*out.constants, *out.operations])
    text = "\n".join(["module {", *out.composites, main, f"}} {mlir.NOWHERE}"])
    save = partial(save_asset, text, out.weights, metadata_of(graph, options))
    off = off_the_neural_engine(lowered, is_in_fp32=options.precision == "fp32")
    return out.draft({}, ports, out.named, requires="iOS27", off_accelerator=off)._replace(
        save=save
    )


WRITER = Writer(capabilities, write, PASSES, FAULTS)
