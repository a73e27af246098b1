"""Laying out an .mnn file."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from poolbuild.encoding.flatbuffer import serialise
from poolbuild.ir.blocks import main_block
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.fusing import fuse_norm_parameters, fuse_transposed_products
from poolbuild.passes.lower.lowering import rewrite_to_native
from poolbuild.passes.pipeline import Passes
from poolbuild.targets import QUANTIZED
from poolbuild.writers.base import Draft, IntegerKernels, Lowered, Writer
from poolbuild.writers.max_floor import floor_warnings
from poolbuild.writers.mnn import (  # noqa: F401 (they fill OPS)
    arithmetic,
    gelu,
    images,
    integer_kernels,
    movement,
    recurrent,
    schema,
    selection,
)
from poolbuild.writers.mnn.control_flow import emit_block
from poolbuild.writers.mnn.guards import GUARDS
from poolbuild.writers.mnn.interface import PORT_TYPES, give_out, nhwc_transposes, take_in
from poolbuild.writers.mnn.net import OPS, Net
from poolbuild.writers.mnn.products import keep_rows_packed, multiply_by_shared_tables
from poolbuild.writers.mnn.schema import Format
from poolbuild.writers.mnn.workarounds import workaround
from poolbuild.writers.names import Namer

_MAX_RANK = 8
_VULKAN_MAX_POOL_FLOOR = -100_000
# By the kind of source, MNN tells callers which layout to assume.
_SOURCE_TYPES = {"nhwc": 1, "source": 3}
# The release whose schema this follows. MNN reads it to tell a current file from a very old one.
_SCHEMA_VERSION = "3.6.1"


def write(graphs: Sequence[Lowered], options: ArtifactOptions) -> Draft:
    ((graph, precision),) = graphs
    namer = Namer(lambda name: name.replace("\0", "_") or "_")
    inputs, outputs = namer.for_ports(graph)
    net = Net(graph, namer, precision, is_quantized=options.precision in QUANTIZED)
    transposes = nhwc_transposes(graph) if options.layout == "nhwc" else {}

    for port in graph.inputs:
        take_in(net, port, inputs[port.name], transposes.get(port.node))
    emit_block(net, main_block(graph), set(transposes.values()))
    for port in graph.outputs:
        give_out(net, port, outputs[port.name], transposes.get(port.node))

    root = schema.Net(
        bizCode="poolbuild",
        extraTensorDescribe=integer_kernels.tensor_grids(net),
        extraInfo=schema.ExtraInfo(version=_SCHEMA_VERSION),
        oplists=net.operations,
        outputName=list(outputs.values()),
        sourceType=_SOURCE_TYPES["nhwc" if transposes else "source"],
        tensorName=net.names,
        tensorNumber=len(net.names),
        subgraphs=net.subgraphs or None,
    )
    tensors = {n: net.names[x.number] for n, x in net.tensors.items() if x.format != Format.NHWC}
    warnings = floor_warnings(graph, _VULKAN_MAX_POOL_FLOOR, "MNN's max pool on Vulkan")
    return Draft(
        {"": serialise(root)}, inputs, outputs, net.emitted, tensors, warnings, net.op_counts
    )


_CAPABILITIES = Capabilities(
    "mnn",
    OPS.has,
    images.POOLS,
    _MAX_RANK,
    flexible=True,
    port_types=PORT_TYPES,
    holds_weights=integer_kernels.holds_weights,
    has_four_bits=lambda node: True,
    workaround=workaround,
    guards=GUARDS,
)
_FIRST_PASSES: Passes = {
    "fusing norms": fuse_norm_parameters,
    "multiplying by shared tables": multiply_by_shared_tables,
    "lowering linear layers": partial(rewrite_to_native, target=_CAPABILITIES),
    "keeping rows packed": keep_rows_packed,
}
_LAST_PASSES = {"fusing transposes": fuse_transposed_products}
WRITER = Writer(
    lambda options: _CAPABILITIES,
    write,
    lambda target, notes: _FIRST_PASSES,
    _LAST_PASSES,
    IntegerKernels(integer_kernels.result_grid, allow_control_flow=False),
)
