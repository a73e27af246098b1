"""Laying out an .mnn file."""

from __future__ import annotations

from poolbuild.encoding.flatbuffer import serialise
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.targets import QUANTIZED
from poolbuild.writers.base import Draft, IntegerKernels, Lowered, Writer
from poolbuild.writers.max_floor import floor_warnings
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder
from poolbuild.writers.mnn.emitters import OPS, images, integer_kernels
from poolbuild.writers.mnn.faults.records import FAULTS
from poolbuild.writers.mnn.passes import PASSES
from poolbuild.writers.mnn.ports import PORT_TYPES, give_out, nhwc_transposes, take_in
from poolbuild.writers.mnn.schema import Format
from poolbuild.writers.names import Namer

_MAX_RANK = 8
_VULKAN_MAX_POOL_FLOOR = -100_000
# By the kind of source, MNN tells callers which layout to assume.
_SOURCE_TYPES = {"nhwc": 1, "source": 3}
# The release whose schema this follows. MNN reads it to tell a current file from a very old one.
_SCHEMA_VERSION = "3.6.1"


def write(lowered: Lowered, options: ArtifactOptions) -> Draft:
    graph = lowered.program.first
    namer = Namer(lambda name: name.replace("\0", "_") or "_")
    inputs, outputs = ports = namer.for_ports(lowered.program)
    out = MnnBuilder(OPS, lowered, namer, is_quantized=options.precision in QUANTIZED)
    transposes = nhwc_transposes(graph) if options.layout == "nhwc" else {}

    for port in graph.inputs:
        take_in(out, port, inputs[port.name], transposes.get(port.node))
    out.absorbed.update(transposes.values())
    out.emit_function(graph)
    for port in graph.outputs:
        give_out(out, port, outputs[port.name], transposes.get(port.node))

    root = schema.Net(
        bizCode="poolbuild",
        extraTensorDescribe=integer_kernels.tensor_grids(out) or out.descriptions(),
        extraInfo=schema.ExtraInfo(version=_SCHEMA_VERSION),
        oplists=out.operations,
        outputName=list(outputs.values()),
        sourceType=_SOURCE_TYPES["nhwc" if transposes else "source"],
        tensorName=out.names,
        tensorNumber=len(out.names),
        subgraphs=out.subgraphs or None,
    )
    tensors = {n: out.names[x.number] for n, x in out.tensors.items() if x.format != Format.NHWC}
    warnings = floor_warnings(graph, _VULKAN_MAX_POOL_FLOOR, "MNN's max pool on Vulkan")
    chunks = serialise(root, payloads=out.payloads)
    return out.draft({"": chunks}, ports, tensors, warnings, requires="MNN 3.6")


_CAPABILITIES = Capabilities(
    "mnn",
    OPS.has,
    images.POOLS,
    _MAX_RANK,
    flexible=True,
    port_types=PORT_TYPES,
    holds_weights=integer_kernels.holds_weights,
    has_four_bits=lambda node: True,
    block_form="with zero points",
)
WRITER = Writer(
    lambda options: _CAPABILITIES,
    write,
    PASSES,
    FAULTS,
    IntegerKernels(integer_kernels.result_grid, allow_control_flow=False),
)
