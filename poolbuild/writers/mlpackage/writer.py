"""Laying out an .mlpackage."""

from __future__ import annotations

import json

from poolbuild.encoding import wire
from poolbuild.encoding.chunks import Chunk
from poolbuild.ir.graph import Graph
from poolbuild.jobs import Options
from poolbuild.passes.capabilities import Capabilities
from poolbuild.writers.base import Plan, Writer
from poolbuild.writers.coreml.forms import MAX_RANK
from poolbuild.writers.coreml.interface import description, without_scalar_ports
from poolbuild.writers.coreml.names import identifier
from poolbuild.writers.half import single_precision_nodes
from poolbuild.writers.mlpackage import mil
from poolbuild.writers.mlpackage.emitters import OPS, POOLS
from poolbuild.writers.mlpackage.program import Program, Var
from poolbuild.writers.names import Namer
from poolbuild.writers.ports import with_port_types

# Apple draws these at random. They only have to differ within a package.
_MODEL_ID = "5B1D0E4A-7C39-4F62-9A80-3E6C1F2D8B47"
_WEIGHTS_ID = "C4A8F1D2-06BE-4D53-8E71-9F20B5A6734C"
_MODEL_PATH = "com.apple.CoreML/model.mlmodel"
_WEIGHTS_PATH = "com.apple.CoreML/weights"


def plan(graph: Graph, options: Options) -> Plan:
    notes: list[str] = []
    graph = with_port_types(graph, "mlpackage", ("float32", "float16", "int32"), notes)
    graph = without_scalar_ports(graph, notes)
    is_half = options.precision != "fp32"
    single = single_precision_nodes(graph, notes) if is_half else set()
    namer = Namer(identifier)
    inputs, outputs = namer.for_ports(graph)
    program = Program(namer, lambda node: is_half and node not in single)

    for port in graph.inputs:
        program.vars[port.node] = Var(inputs[port.name], port.dtype, port.node.shape)
    for port in graph.outputs:
        if program.dtype(port.node) == port.dtype:
            program.output_names.setdefault(port.node, outputs[port.name])
    for node in graph.nodes:
        if node.inputs:
            OPS.emit(program, node)
    for port in graph.outputs:
        program.expose(port, outputs[port.name])

    # Half-precision inputs and outputs came with iOS 16.
    version = 7 if any(port.dtype == "float16" for port in (*graph.inputs, *graph.outputs)) else 6
    parameters = [
        mil.named(inputs[p.name], mil.tensor_type(p.dtype, p.node.shape)) for p in graph.inputs
    ]
    model: list[Chunk] = [
        wire.integer(1, version),
        description(graph, inputs, outputs),
        mil.program(f"CoreML{version - 1}", parameters, program.operations, list(outputs.values())),
    ]
    files = {
        f"Data/{_MODEL_PATH}": model,
        f"Data/{_WEIGHTS_PATH}/weight.bin": program.blobs.chunks(),
        "Manifest.json": [_package_manifest()],
    }
    tensors = {node: var.name for node, var in program.vars.items()}
    return Plan(files, inputs, outputs, program.emitted, tensors, notes)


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


WRITER = Writer(Capabilities("mlpackage", OPS.has, POOLS, MAX_RANK), plan)
