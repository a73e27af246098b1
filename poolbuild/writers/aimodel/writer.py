"""Laying out an .aimodel."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

from poolbuild.ir.blocks import main_block
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.fusing import fuse_norm_parameters
from poolbuild.passes.pipeline import Passes
from poolbuild.writers.aimodel import device_forms, guards, mlir
from poolbuild.writers.aimodel.asset import metadata_of, save_asset
from poolbuild.writers.aimodel.channel_norms import fuse_channel_norms
from poolbuild.writers.aimodel.emitters import OPS, POOLS
from poolbuild.writers.aimodel.emitters.control_flow import emit_block
from poolbuild.writers.aimodel.empty_axes import workaround
from poolbuild.writers.aimodel.program import Program
from poolbuild.writers.base import Draft, Lowered, Writer
from poolbuild.writers.names import Namer

_MAX_RANK = 8


def capabilities(options: ArtifactOptions) -> Capabilities:
    return Capabilities(
        "aimodel",
        OPS.has,
        POOLS,
        _MAX_RANK,
        flexible=True,
        computes_in_half=options.precision != "fp32",
        has_half_rms_norm=True,
        holds_weights=lambda node, weights: True,
        has_four_bits=lambda node: True,
        workaround=workaround,
        integers="long",
        takes_longs=guards.takes_longs,
        guards=guards.GUARDS,
    )


def write(graphs: Sequence[Lowered], options: ArtifactOptions) -> Draft:
    ((graph, precision),) = graphs
    # A port keeps its name, whatever it is. Inner tensors get plain ones.
    inputs, outputs = Namer().for_ports(graph)
    namer = Namer(partial(re.sub, r"(?a)\W", "_"))
    for name in (*inputs.values(), *outputs.values()):
        namer.fresh(name)
    program = Program(namer, precision)
    for port in graph.inputs:
        program.values[port.node] = program.new_value(port.dtype, port.node.shape)
    given = {inputs[port.name]: program.values[port.node] for port in graph.inputs}
    emit_block(program, main_block(graph))
    program.begin(None)
    results = {
        outputs[port.name]: program.value_of(port.node, port.dtype) for port in graph.outputs
    }
    main = mlir.graph("main", given, results, [*program.constants, *program.operations])
    text = "\n".join(["module {", *program.composites, main, f"}} {mlir.NOWHERE}"])
    save = partial(save_asset, text, program.weights, metadata_of(graph, options))
    counts = Counter(kind for kinds in program.emitted.values() for kind in kinds)
    return Draft({}, inputs, outputs, program.emitted, program.tensors, [], counts, save=save)


def _before_lowering(target: Capabilities, notes: list[str]) -> Passes:
    passes = {
        "fusing norms": fuse_norm_parameters,
        "fusing channel norms": fuse_channel_norms,
        "giving attention four axes": device_forms.with_four_axes_for_attention,
    }
    if not target.computes_in_half:
        return passes
    return {
        **passes,
        "giving products four axes": device_forms.with_four_axes_before_hard_swish,
        "keeping top-k in fp32": partial(device_forms.with_top_k_in_fp32, notes=notes),
    }


WRITER = Writer(capabilities, write, _before_lowering)
