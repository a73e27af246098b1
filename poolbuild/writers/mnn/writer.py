"""Laying out an .mnn file."""

from __future__ import annotations

from collections.abc import Callable

from poolbuild.encoding.flatbuffer import serialise
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Node
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.capabilities import Capabilities
from poolbuild.writers.base import Plan, Writer
from poolbuild.writers.half import weights_out_of_range
from poolbuild.writers.mnn import arithmetic, images, movement, schema  # noqa: F401 (they fill OPS)
from poolbuild.writers.mnn.floor import floor_warnings
from poolbuild.writers.mnn.interface import PORT_TYPES, give_out, nhwc_transposes, take_in
from poolbuild.writers.mnn.net import OPS, Net
from poolbuild.writers.mnn.schema import Format
from poolbuild.writers.names import Namer
from poolbuild.writers.ports import with_port_types
from poolbuild.writers.quantize import worth_quantizing

_MAX_RANK = 8
# By the kind of source, MNN tells callers which layout to assume.
_SOURCE_TYPES = {"nhwc": 1, "source": 3}
# The release whose schema this follows. MNN reads it to tell a current file from a very old one.
_SCHEMA_VERSION = "3.6.1"


def plan(graph: Graph, options: ArtifactOptions) -> Plan:
    notes = floor_warnings(graph)
    graph = with_port_types(graph, "mnn", PORT_TYPES, notes)
    namer = Namer(lambda name: name.replace("\0", "_") or "_")
    inputs, outputs = namer.for_ports(graph)
    net = Net(graph, namer, _precisions(graph, options.precision, notes))
    transposes = nhwc_transposes(graph) if options.layout == "nhwc" else {}

    for port in graph.inputs:
        take_in(net, port, inputs[port.name], transposes.get(port.node))
    done = {*net.fusions.absorbed, *transposes.values()}
    for node in graph.nodes:
        if node.inputs and node not in done:
            OPS.emit(net, node)
    for port in graph.outputs:
        give_out(net, port, outputs[port.name], transposes.get(port.node))

    root = schema.Net(
        bizCode="poolbuild",
        extraInfo=schema.ExtraInfo(version=_SCHEMA_VERSION),
        oplists=net.operations,
        outputName=list(outputs.values()),
        sourceType=_SOURCE_TYPES["nhwc" if transposes else "source"],
        tensorName=net.names,
        tensorNumber=len(net.names),
    )
    tensors = {n: net.names[x.number] for n, x in net.tensors.items() if x.format != Format.NHWC}
    return Plan({"": serialise(root)}, inputs, outputs, net.emitted, tensors, notes)


def _precisions(graph: Graph, wanted: str | None, notes: list[str]) -> Callable[[Node], str]:
    kept = weights_out_of_range(graph, notes) if wanted == "fp16" else set()

    def precision_of(node: Node) -> str:
        if wanted == "int8":
            is_convolution = isinstance(node.op, ops.Conv | ops.ConvTranspose)
            return "int8" if is_convolution and worth_quantizing(node) else "fp32"
        return "fp16" if wanted == "fp16" and node not in kept else "fp32"

    return precision_of


WRITER = Writer(Capabilities("mnn", OPS.has, images.POOLS, _MAX_RANK, flexible=True), plan)
