"""Shapes that the file declares, or that onnx infers, for what we can't work out ourselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from poolbuild.encoding.schemas import onnx_schema
from poolbuild.ir.graph import Port
from poolbuild.ir.sizes import fixed_shape, is_flexible
from poolbuild.ir.tensors import TensorType, dtype_of
from poolbuild.readers.onnx.element_types import ELEMENT_TYPES


def declared_shape(value: Any) -> list[int | str | None] | None:
    """Exporters write an open size as a name, as nothing, as 0 or as -1."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [d.dim_value if d.dim_value > 0 else str(d.dim_param) or None for d in tensor.shape.dim]


def inferred_types(model: Any, inputs: Sequence[Port]) -> dict[str, TensorType]:
    """Slow, since it imports onnx: only for seeing past a layer that we lack."""
    if any(is_flexible(port.node.shape) for port in inputs):
        # A guess holds at one size, and later layers would be blamed for disagreeing with it.
        return {}
    from poolbuild.readers.onnx.inference import inferred

    copy = onnx_schema().ModelProto()
    copy.CopyFrom(model)
    sizes = {port.name: fixed_shape(port.node.shape) for port in inputs}
    for value in (value for value in copy.graph.input if value.name in sizes):
        stated = declared_shape(value) or ()
        if any(
            isinstance(a, int) and a != b for a, b in zip(stated, sizes[value.name], strict=False)
        ):
            # The settings changed an input's size, so every declared shape is stale.
            copy.graph.ClearField("value_info")
            for output in copy.graph.output:
                output.ClearField("type")
        del value.type.tensor_type.shape.dim[:]
        for size in sizes[value.name]:
            value.type.tensor_type.shape.dim.add(dim_value=size)
    found = inferred(copy.SerializeToString())
    graph = onnx_schema().GraphProto.FromString(found) if found else copy.graph
    types = {}
    for value in (*graph.value_info, *graph.output):
        shape, code = declared_shape(value), value.type.tensor_type.elem_type
        known = tuple(size for size in shape or () if isinstance(size, int))
        if shape is not None and len(known) == len(shape) and code in ELEMENT_TYPES:
            types[value.name] = TensorType(known, dtype_of(ELEMENT_TYPES[code][0]))
    return types
