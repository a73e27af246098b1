"""What an app developer checks in an artifact: its ports, its ops, its precision and its bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from poolbuild.compiler.manifest.accelerator import off_accelerator
from poolbuild.ir import ops
from poolbuild.ir.graph import Port
from poolbuild.ir.nodes import BETWEEN_LAYERS, Layer, Node
from poolbuild.ir.tensors import view_of
from poolbuild.jobs import Json
from poolbuild.targets import TARGETS
from poolbuild.writers.base import Draft, Lowered

_LARGEST_LAYERS = 8
_BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}


def contents_of(draft: Draft, target: str) -> Json:
    """The part of the artifact's entry in the manifest that says what is in it."""
    assert draft.lowered
    graph = draft.lowered.program.first
    sides = {"inputs": (graph.inputs, draft.inputs), "outputs": (graph.outputs, draft.outputs)}
    return {
        "ports": {
            side: [_port(*pair, target) for pair in zip(ports, names.values(), strict=False)]
            for side, (ports, names) in sides.items()
        },
        "ops": _largest_first(Counter(draft.ops)),
        "fp32_layers": [] if draft.precision == "fp32" else _fp32_layers(draft.lowered, target),
        "weights": _weights(draft.lowered),
        "requires": draft.requires,
        "off_accelerator": off_accelerator(draft),
    }


def _port(port: Port, name: str, target: str) -> Json:
    shape = [size if isinstance(size, int) else repr(size) for size in port.node.shape]
    is_image = port.color and TARGETS[target].has_image_ports
    described = {"name": name, "shape": shape, "dtype": "image" if is_image else port.dtype}
    return described | ({"color": port.color} if port.color else {})


def _fp32_layers(lowered: Lowered, target: str) -> list[str]:
    """In the source's order. Where the precision narrows only weights, only weights count."""
    graph, half = lowered.program.first, lowered.precision.half
    narrows_tensors = TARGETS[target].computes_in_half or any(x.grid for x in graph.nodes)
    is_in_fp32 = _computes_in_floats if narrows_tensors else _has_float_weights
    layers = {node.layer for node in graph.nodes if node not in half and is_in_fp32(node)}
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


def _weights(lowered: Lowered) -> Json:
    """An estimate from the graph's constants, as a format adds padding and headers of its own."""
    by_type, by_layer = Counter[str](), Counter[str]()
    for layer, stored_as, size in _stored_constants(lowered):
        by_type[stored_as] += size
        if layer and layer != BETWEEN_LAYERS:
            by_layer[layer.name] += size
    return {
        "by_type": _largest_first(by_type),
        "largest": _largest_first(by_layer, _LARGEST_LAYERS),
    }


def _stored_constants(lowered: Lowered) -> Iterator[tuple[Layer | None, str, int]]:
    """The layer, type and bytes of each. One that layers share counts for the first of them."""
    seen: set[object] = set()
    for node in lowered.program.first.nodes:
        for values in (x.op for x in node.inputs if x.kind == "float"):
            if not isinstance(values, ops.Constant):
                continue
            if isinstance(values, ops.Quantized):
                stored_as, identity = f"int{values.bits}", view_of(values.array)
            else:
                stored_as, identity = "fp16" if node in lowered.precision.half else "fp32", values
            if (identity, stored_as) not in seen:
                seen.add((identity, stored_as))
                yield node.layer, stored_as, values.array.size * _BITS[stored_as] // 8


def _largest_first(counts: Counter[str], most: int | None = None) -> dict[str, int]:
    return dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0]))[:most])
