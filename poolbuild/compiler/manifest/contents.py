"""What an app developer checks in an artifact: its ports, its ops, its precision and its bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from poolbuild.compiler.manifest.accelerator import off_accelerator
from poolbuild.compiler.manifest.description import scale_of
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import BETWEEN_LAYERS, Layer, Node
from poolbuild.ir.program import MAIN, Program, State
from poolbuild.ir.tensors import view_of
from poolbuild.jobs import Json
from poolbuild.passes.quantize.roles import grid_of
from poolbuild.targets import TARGETS
from poolbuild.writers.base import Draft, Lowered

_LARGEST_LAYERS = 8
_BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}


def contents_of(draft: Draft, target: str) -> Json:
    """The part of the artifact's entry in the manifest that says what is in it."""
    assert draft.lowered
    program = draft.lowered.program
    functions = {
        draft.main if name == MAIN else name: _ports(graph, program, draft, target)
        for name, graph in program.functions.items()
    }
    return {
        "ports": next(iter(functions.values())),
        "functions": functions,
        "states": {draft.names.inputs[x.input]: _state(x, program, draft) for x in program.states},
        "ops": _largest_first(Counter(draft.ops)),
        "fp32_layers": [] if draft.precision == "fp32" else _fp32_layers(draft.lowered, target),
        "layer_precisions": _layer_precisions(draft.lowered),
        "weights": _weights(draft.lowered),
        "requires": draft.requires,
        "off_accelerator": off_accelerator(draft),
        **({"error": draft.error._asdict()} if draft.error else {}),
    }


def _ports(graph: Graph, program: Program, draft: Draft, target: str) -> Json:
    """A state that the format keeps is no port."""
    own = [state for state in program.states if state.input in draft.own_states]
    sides = (
        ("inputs", graph.inputs, draft.names.inputs, {state.input for state in own}),
        ("outputs", graph.outputs, draft.names.outputs, {state.output for state in own}),
    )
    return {
        side: [_port(x, names[x.name], target) for x in ports if x.name not in states]
        for side, ports, names, states in sides
    }


def _state(state: State, program: Program, draft: Draft) -> Json:
    port, own = program.ports_that_give(state)[0], draft.own_states.get(state.input)
    reason = draft.why_ports.get(state.input)
    return {
        "output": None if own else draft.names.outputs[state.output],
        "shape": _shape(port),
        "dtype": (own or port).dtype,
        **({"reason": reason} if reason else {}),
    }


def _shape(port: Port) -> list[int | str]:
    return [size if isinstance(size, int) else repr(size) for size in port.node.shape]


def _port(port: Port, name: str, target: str) -> Json:
    is_image = port.color and TARGETS[target].has_image_ports
    described = {"name": name, "shape": _shape(port), "dtype": "image" if is_image else port.dtype}
    return described | scale_of(port) | ({"color": port.color} if port.color else {})


def _fp32_layers(lowered: Lowered, target: str) -> list[str]:
    """In the source's order. Where the precision narrows only weights, only weights count."""
    nodes = [node for graph in lowered.program.functions.values() for node in graph.nodes]
    half = lowered.precision.half
    narrows_tensors = TARGETS[target].computes_in_half or any(x.grid for x in nodes)
    is_in_fp32 = _computes_in_floats if narrows_tensors else _has_float_weights
    layers = {node.layer for node in nodes if node not in half and is_in_fp32(node)}
    named = sorted((x for x in layers if x and x != BETWEEN_LAYERS), key=lambda x: x.number)
    return list(dict.fromkeys(layer.name for layer in named))


def _computes_in_floats(node: Node) -> bool:
    is_step = bool(node.inputs) and not isinstance(node.op, ops.AsFloats | ops.FakeQuantize)
    return is_step and node.kind == "float" and not node.grid


def _has_float_weights(node: Node) -> bool:
    position = node.op.core.weights_input
    if position is None or not (weights := node.inputs[position]).is_constant:
        return False
    return weights.kind == "float" and not weights.quantized


def _layer_precisions(lowered: Lowered) -> dict[str, str]:
    """Of each layer that has weights or a table, in the source's order. Its largest one counts."""
    found: list[tuple[Layer, int, str]] = []
    for node in (node for graph in lowered.program.functions.values() for node in graph.nodes):
        if (position := node.op.core.weights_input) is None or not node.layer:
            continue
        weights = node.inputs[position]
        if weights.is_constant and weights.kind == "float" and node.layer != BETWEEN_LAYERS:
            own = _precision_of(node, weights, lowered)
            found.append((node.layer, weights.weights.array.size, own))
    return {layer.name: own for layer, _, own in sorted(found, key=lambda x: (x[0].number, x[1]))}


def _precision_of(node: Node, weights: Node, lowered: Lowered) -> str:
    if not (values := weights.quantized):
        return "fp16" if node in lowered.precision.half else "fp32"
    if values.stored_bits == 4:
        return "int4"
    if node.inputs[0] is not weights and (node.grid or grid_of(node.inputs[0])):
        return "int8-full"
    return "int8-dynamic" if values.is_dynamic else "int8"


def _weights(lowered: Lowered) -> Json:
    """An estimate from the graph's constants, as a format adds padding and headers of its own."""
    by_type, by_layer = Counter[str](), Counter[str]()
    # Functions that have the same layer share its constants.
    stored: Counter[tuple[Layer | None, str, int]] = Counter()
    for graph in lowered.program.functions.values():
        stored |= Counter(_stored_constants(graph, lowered))
    for layer, stored_as, size in stored.elements():
        by_type[stored_as] += size
        if layer and layer != BETWEEN_LAYERS:
            by_layer[layer.name] += size
    return {
        "by_type": _largest_first(by_type),
        "largest": _largest_first(by_layer, _LARGEST_LAYERS),
    }


def _stored_constants(graph: Graph, lowered: Lowered) -> Iterator[tuple[Layer | None, str, int]]:
    """The layer, type and bytes of each. One that layers share counts for the first of them."""
    seen: set[object] = set()
    for node in graph.nodes:
        for values in (x.op for x in node.inputs if x.kind == "float"):
            if not isinstance(values, ops.Constant):
                continue
            if isinstance(values, ops.Quantized):
                stored_as, identity = f"int{values.stored_bits}", view_of(values.array)
            else:
                stored_as, identity = "fp16" if node in lowered.precision.half else "fp32", values
            if (identity, stored_as) not in seen:
                seen.add((identity, stored_as))
                yield node.layer, stored_as, values.array.size * _BITS[stored_as] // 8


def _largest_first(counts: Counter[str], most: int | None = None) -> dict[str, int]:
    return dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0]))[:most])
