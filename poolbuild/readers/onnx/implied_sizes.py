"""Axes that a file leaves open, though its layers allow only one size."""

from __future__ import annotations

from typing import Any

from poolbuild.readers.onnx.declared_shapes import declared_shape

_PAST_KEY, _PAST_VALUE = 3, 4


def head_widths(graph: Any) -> dict[str, int]:
    """By its name, the size of each cache's last axis, which onnxruntime-genai doesn't state."""
    layers = [node for node in graph.node if node.op_type == "GroupQueryAttention"]
    if not layers:
        return {}
    shapes = {x.name: declared_shape(x) or [None] for x in (*graph.input, *graph.value_info)}
    widths = {}
    for node in layers:
        heads = sum(attribute.i for attribute in node.attribute if attribute.name == "num_heads")
        features = shapes.get("".join(node.output[:1]), [None])[-1]
        for cache in node.input[_PAST_KEY : _PAST_VALUE + 1]:
            name = shapes.get(cache, [None])[-1]
            if isinstance(name, str) and isinstance(features, int) and 0 < heads <= features:
                widths[name] = features // heads
    return widths
