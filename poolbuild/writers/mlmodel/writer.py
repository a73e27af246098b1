"""Laying out an .mlmodel file."""

from __future__ import annotations

from typing import Any

from poolbuild.encoding.messages import encode, require_loadable
from poolbuild.encoding.schemas import coreml_schema
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Node
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.writers.base import Draft, Lowered, Writer
from poolbuild.writers.coreml.forms import MAX_RANK, unread_inputs
from poolbuild.writers.coreml.interface import Interface
from poolbuild.writers.coreml.versions import chosen_ios, specification_version
from poolbuild.writers.mlmodel.builder import NetworkBuilder
from poolbuild.writers.mlmodel.emitters import OPS, POOLS
from poolbuild.writers.mlmodel.faults.records import FAULTS
from poolbuild.writers.mlmodel.passes import PASSES
from poolbuild.writers.neural_engine import off_the_neural_engine

_BIAS_FIELDS = {
    "RGB": ("redBias", "greenBias", "blueBias"),
    "BGR": ("blueBias", "greenBias", "redBias"),
    "GRAY": ("grayBias",),
}


def write(lowered: Lowered, options: ArtifactOptions) -> Draft:
    graph = lowered.program.first
    interface = Interface(lowered.program, options)
    inputs, outputs = interface.inputs, interface.outputs
    out = NetworkBuilder(OPS, lowered, interface.namer)
    for port in graph.outputs:
        out.output_names.setdefault(port.node, outputs[port.name])
    scalers = []
    for port in graph.inputs:
        out.tensors[port.node] = inputs[port.name]
        if port.color:
            scaled, scaler = _scaler(graph, port)
            out.tensors[scaled] = inputs[port.name]
            out.absorbed.add(scaled)
            scalers.append({"featureName": inputs[port.name], "scaler": scaler})
    for node in unread_inputs(graph):
        out.copy(out.tensors[node], interface.namer.fresh(f"{out.tensors[node]}_unused"))
    out.emit_function(graph)
    for port in graph.outputs:
        if out.blob(port.node) != outputs[port.name]:
            out.copy(out.blob(port.node), outputs[port.name])

    network: dict[str, Any] = {
        "layers": out.layers,
        "preprocessing": scalers,
        "arrayInputShapeMapping": "EXACT_ARRAY_MAPPING",
        "imageInputShapeMapping": "RANK4_IMAGE_MAPPING",
    }
    kind = "neuralNetworkClassifier" if interface.scores else "neuralNetwork"
    if interface.scores:
        network["stringClassLabels"] = {"vector": interface.scores.labels}
        network["labelProbabilityLayerName"] = outputs[interface.scores.name]
    # Newer systems run it as it is, so a later deployment target changes nothing.
    chosen_ios(out.ios, "one of its layers", options, "mlmodel")
    schema = coreml_schema("Model")
    model = {
        "specificationVersion": specification_version(out.ios),
        "description": interface.description(),
        kind: network,
    }
    chunks = require_loadable(encode(schema.Model, model), "mlmodel")
    tensors = {node: name for node, name in out.tensors.items() if node.inputs}
    # Core ML runs this format in half precision wherever it can, whatever its weights.
    off = off_the_neural_engine(lowered, is_in_fp32=False)
    return out.draft(
        {"": chunks},
        interface.ports,
        tensors,
        interface.notes,
        requires=f"iOS{out.ios}",
        off_accelerator=off,
    )


def _scaler(graph: Graph, port: Port) -> tuple[Node, dict[str, float]]:
    """The node that the image's scaler computes. A scaler has one scale for all channels."""
    first = next((node for node in graph.nodes if port.node in node.inputs), None)
    if first and isinstance(first.op, ops.ScaleShift) and graph.uses[port.node] == 1:
        scale, shift = (vector.value.tolist() for vector in first.inputs[1:])
        if len(set(scale)) == 1 and scale[0]:
            biases = dict(zip(_BIAS_FIELDS[port.color or ""], shift, strict=True))
            return first, {"channelScale": scale[0], **biases}
    return port.node, {"channelScale": 1.0}


_CAPABILITIES = Capabilities(
    "mlmodel",
    OPS.has,
    POOLS,
    MAX_RANK,
    port_types=("float32", "int32"),
    integers="float",
)
WRITER = Writer(lambda options: _CAPABILITIES, write, PASSES, FAULTS)
