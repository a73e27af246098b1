"""Laying out an .mlpackage."""

from __future__ import annotations

import json
from functools import partial

from poolbuild.encoding.chunks import Chunk
from poolbuild.encoding.schemas import coreml_schema
from poolbuild.ir import ops
from poolbuild.ir.graph import Port
from poolbuild.ir.nodes import Node
from poolbuild.ir.program import MAIN, Program
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.writers.base import Draft, Lowered, Writer
from poolbuild.writers.coreml.forms import MAX_RANK
from poolbuild.writers.coreml.interface import Interface
from poolbuild.writers.coreml.versions import (
    NEWEST_IOS,
    chosen_ios,
    specification_version,
    wanted_ios,
)
from poolbuild.writers.mlpackage.builder import MilBuilder, first_ios
from poolbuild.writers.mlpackage.emitters import OPS, POOLS
from poolbuild.writers.mlpackage.faults.depth_to_space import gives_zeros
from poolbuild.writers.mlpackage.faults.records import FAULTS
from poolbuild.writers.mlpackage.functions import write_function
from poolbuild.writers.mlpackage.passes import PASSES
from poolbuild.writers.neural_engine import off_the_neural_engine
from poolbuild.writers.own_states import OwnStates, own_states

# Apple draws these at random. They only have to differ within a package.
_MODEL_ID = "5B1D0E4A-7C39-4F62-9A80-3E6C1F2D8B47"
_WEIGHTS_ID = "C4A8F1D2-06BE-4D53-8E71-9F20B5A6734C"
_MODEL_PATH = "com.apple.CoreML/model.mlmodel"
_WEIGHTS_PATH = "com.apple.CoreML/weights"
_IOS_OF_STATES = _IOS_OF_FUNCTIONS = 18


def capabilities(options: ArtifactOptions) -> Capabilities:
    """With no deployment target every op is allowed, and the artifact needs the newest it uses."""
    ios = wanted_ios(options, NEWEST_IOS)

    def emits(node: Node) -> bool:
        if gives_zeros(node, options):
            return False
        # Attention can be written out for any system, so it never raises the oldest one by itself.
        return OPS.has(node, wanted_ios(options, 0) if isinstance(node.op, ops.Attention) else ios)

    return Capabilities(
        "mlpackage",
        emits,
        POOLS,
        MAX_RANK,
        flexible=True,
        has_functions=True,
        needs_an_output=True,
        port_types=("float32", "int32", "float16") if ios >= 16 else ("float32", "int32"),
        holds_weights=lambda node, weights: first_ios(weights) <= max(ios, 16),
        has_four_bits=lambda node: ios >= 18,
        has_tables=options.int4_form == "tables",
    )


def write(lowered: Lowered, options: ArtifactOptions) -> Draft:
    program, states = lowered.program, own_states(lowered, partial(_objection, options))
    interface = Interface(program, options, states)
    if (scores := interface.scores) and scores.name not in dict(options.rename).values():
        interface.outputs[scores.name] = interface.namer.fresh(f"{interface.top_label}_probs")
    ios = chosen_ios(*_oldest_ios(program, states, options), options, "mlpackage")

    version = specification_version(ios)
    model = coreml_schema("Model").Model(specificationVersion=version, mlProgram={"version": 1})
    whole = MilBuilder(OPS, lowered, interface.namer, ios)
    tensors: dict[Node, str] = {}
    for name, graph in program.functions.items():
        function, out = model.mlProgram.functions[name], whole.for_function()
        function.opset = f"CoreML{version - 1}"
        write_function(out, function, graph, interface)
        tensors |= {node: var.name for node, var in out.tensors.items()}

    model.MergeFrom(type(model)(description=interface.description(label_first=True)))
    files: dict[str, list[Chunk]] = {
        f"Data/{_MODEL_PATH}": [model.SerializeToString(deterministic=True)],
        f"Data/{_WEIGHTS_PATH}/weight.bin": whole.blobs.chunks(),
        "Manifest.json": [_package_manifest()],
    }
    off = off_the_neural_engine(lowered, is_in_fp32=options.precision == "fp32")
    draft = whole.draft(
        files, interface.ports, tensors, interface.notes, requires=f"iOS{ios}", off_accelerator=off
    )
    return states.noted_in(draft)


def _objection(options: ArtifactOptions, port: Port, why_wide: str | None) -> str | None:
    if wanted_ios(options, NEWEST_IOS) < _IOS_OF_STATES:
        return f'Core ML has states from deployment-target = "iOS{_IOS_OF_STATES}"'
    return why_wide and f"Core ML's states are fp16, and {why_wide}"


def _oldest_ios(program: Program, states: OwnStates, options: ArtifactOptions) -> tuple[int, str]:
    """The oldest iOS that can run the program, and what holds it there."""
    needs = [(15, "any model")]
    nodes = [node for graph in program.functions.values() for node in graph.nodes]
    ports = [port for x in program.functions.values() for port in (*x.inputs, *x.outputs)]
    if list(program.functions) != [MAIN]:
        needs.append((_IOS_OF_FUNCTIONS, "a model with several functions"))
    if states.by_input:
        needs.append((_IOS_OF_STATES, "a state"))
    if weights := [node.quantized for node in nodes if node.quantized]:
        needs.append((16, "int8"))
        # An older deployment target gets the same weights in more bits.
        if (
            any(x.stored_bits == 4 or first_ios(x) == 18 for x in weights)
            and not options.deployment_target
        ):
            needs.append((18, "int4"))
    if any(port.dtype == "float16" for port in ports):
        needs.append((16, "a float16 input or output"))
    needs.append((max(map(OPS.since, nodes), default=0), "one of its layers"))
    return max(needs, key=lambda need: need[0])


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


WRITER = Writer(capabilities, write, PASSES, FAULTS)
