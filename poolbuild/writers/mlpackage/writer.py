"""Laying out an .mlpackage."""

from __future__ import annotations

import json

from poolbuild.encoding.chunks import Chunk
from poolbuild.encoding.schemas import coreml_schema
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.capabilities import Capabilities
from poolbuild.writers.base import Plan, Writer
from poolbuild.writers.coreml.forms import MAX_RANK
from poolbuild.writers.coreml.interface import Interface
from poolbuild.writers.coreml.versions import chosen_ios, specification_version
from poolbuild.writers.half import single_precision_nodes
from poolbuild.writers.mlpackage import mil
from poolbuild.writers.mlpackage.emitters import OPS, POOLS
from poolbuild.writers.mlpackage.program import Program, Var
from poolbuild.writers.quantize import worth_quantizing

# Apple draws these at random. They only have to differ within a package.
_MODEL_ID = "5B1D0E4A-7C39-4F62-9A80-3E6C1F2D8B47"
_WEIGHTS_ID = "C4A8F1D2-06BE-4D53-8E71-9F20B5A6734C"
_MODEL_PATH = "com.apple.CoreML/model.mlmodel"
_WEIGHTS_PATH = "com.apple.CoreML/weights"


def plan(graph: Graph, options: ArtifactOptions) -> Plan:
    notes: list[str] = []
    # Half-precision inputs and outputs came with iOS 16.
    dtypes = ("float32", "int32") + ("float16",) * (options.deployment_target != "iOS15")
    interface = Interface(graph, options, "mlpackage", dtypes, notes)
    graph, inputs, outputs = interface.graph, interface.inputs, interface.outputs
    ios = chosen_ios(*_oldest_ios(graph, options), options, "mlpackage")
    is_half = options.precision != "fp32"
    single = single_precision_nodes(graph, notes) if is_half else set()
    model = coreml_schema("Model").Model(specificationVersion=specification_version(ios))
    model.mlProgram.version = 1
    main = model.mlProgram.functions["main"]
    main.opset = f"CoreML{model.specificationVersion - 1}"
    block = main.block_specializations[main.opset]
    program = Program(block, interface.namer, lambda node: is_half and node not in single, ios)
    if options.precision == "int8":
        program.quantized = set(filter(worth_quantizing, graph.nodes))

    for port in graph.inputs:
        program.vars[port.node] = Var(inputs[port.name], port.dtype, port.node.shape)
        main.inputs.add(name=inputs[port.name], type=mil.tensor_type(port.dtype, port.node.shape))
    tensors_out = [port for port in graph.outputs if not port.labels]
    for port in tensors_out:
        if program.dtype(port.node) == port.dtype:
            program.output_names.setdefault(port.node, outputs[port.name])
    for node in graph.nodes:
        if node.inputs:
            OPS.emit(program, node)
    for port in tensors_out:
        program.expose(port, outputs[port.name])
    results = [outputs[port.name] for port in tensors_out]
    if scores := interface.scores:
        if scores.name not in dict(options.rename).values():
            outputs[scores.name] = interface.namer.fresh(f"{interface.top_label}_probs")
        results[:0] = interface.top_label, outputs[scores.name]
        program.classify(scores, interface.top_label, outputs[scores.name])
    block.outputs.extend(results)
    model.description.CopyFrom(interface.description(label_first=True))

    files = {
        f"Data/{_MODEL_PATH}": [model.SerializeToString(deterministic=True)],
        f"Data/{_WEIGHTS_PATH}/weight.bin": program.blobs.chunks(),
        "Manifest.json": [_package_manifest()],
    }
    tensors = {node: var.name for node, var in program.vars.items()}
    return Plan(files, inputs, outputs, program.emitted, tensors, notes)


def _oldest_ios(graph: Graph, options: ArtifactOptions) -> tuple[int, str]:
    """The oldest iOS that can run the program, and what holds it there."""
    if any(isinstance(node.op, ops.DynamicResize) for node in graph.nodes):
        return 17, "a resize to a flexible size"
    if options.precision == "int8" and any(map(worth_quantizing, graph.nodes)):
        return 16, "int8"
    if any(port.dtype == "float16" for port in (*graph.inputs, *graph.outputs)):
        return 16, "a float16 input or output"
    return 15, "any model"


def _package_manifest() -> Chunk:
    def item(path: str, what: str) -> dict[str, str]:
        author, name = path.split("/")
        return {"author": author, "description": f"CoreML Model {what}", "name": name, "path": path}

    manifest = {
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": {
            _MODEL_ID: item(_MODEL_PATH, "Specification"),
            _WEIGHTS_ID: item(_WEIGHTS_PATH, "Weights"),
        },
        "rootModelIdentifier": _MODEL_ID,
    }
    return json.dumps(manifest, indent=4).encode() + b"\n"


WRITER = Writer(Capabilities("mlpackage", OPS.has, POOLS, MAX_RANK, flexible=True), plan)
