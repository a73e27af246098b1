"""Laying out an .onnx file."""

from __future__ import annotations

from typing import Any

from poolbuild import limits
from poolbuild.encoding.messages import encode, require_loadable
from poolbuild.encoding.schemas import onnx_schema
from poolbuild.ir.graph import Port
from poolbuild.ir.sizes import Symbolic
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.writers.base import Draft, Lowered, Writer
from poolbuild.writers.names import Namer
from poolbuild.writers.onnx.builder import (
    ELEMENT_CODES,
    OPSET,
    OPSET_OF_BLOCKS,
    OPSET_OF_CACHES,
    OnnxBuilder,
)
from poolbuild.writers.onnx.emitters import OPS, POOLS
from poolbuild.writers.onnx.emitters.quantized import scale_and_zero
from poolbuild.writers.onnx.faults.records import FAULTS
from poolbuild.writers.onnx.faults.unsigned_levels import highest_level
from poolbuild.writers.onnx.passes import PASSES

_IR_VERSIONS = {OPSET: 9, OPSET_OF_BLOCKS: 10, OPSET_OF_CACHES: 12}


def write(lowered: Lowered, options: ArtifactOptions) -> Draft:
    graph = lowered.program.first
    namer = Namer()
    inputs, outputs = ports = namer.for_ports(lowered.program)
    out = OnnxBuilder(OPS, lowered, namer)

    for port in graph.inputs:
        name = out.tensors[port.node] = inputs[port.name]
        if port.grid:
            out.tensors[port.node] = namer.fresh(f"{name}_floats")
            grid = scale_and_zero(out, port.grid, port.node)
            out.plain("DequantizeLinear", [name, *grid], out.tensors[port.node])
        elif port.dtype != port.node.dtype:
            out.tensors[port.node] = namer.fresh(f"{name}_cast")
            out.plain("Cast", [name], out.tensors[port.node], to=ELEMENT_CODES[port.node.dtype])
    for port in graph.outputs:
        if port.dtype == port.node.dtype:
            out.output_names.setdefault(port.node, outputs[port.name])
    out.emit_function(graph)
    for port in graph.outputs:
        name = out.tensor(port.node, port.node)
        if port.grid:
            grid = scale_and_zero(out, port.grid, port.node)
            out.plain("QuantizeLinear", [name, *grid], outputs[port.name])
        elif port.dtype != port.node.dtype:
            out.plain("Cast", [name], outputs[port.name], to=ELEMENT_CODES[port.dtype])
        elif name != outputs[port.name]:
            out.plain("Identity", [name], outputs[port.name])

    labels: dict[Symbolic, str] = {}
    model = {
        "ir_version": _IR_VERSIONS[max(out.opsets)],
        "producer_name": "poolbuild",
        "opset_import": [{"domain": "", "version": max(out.opsets)}],
        "metadata_props": [{"key": key, "value": value} for key, value in sorted(options.metadata)],
        "graph": {
            "name": "main",
            "node": out.nodes,
            "initializer": out.initializers,
            "input": [_value_info(port, inputs[port.name], labels) for port in graph.inputs],
            "output": [_value_info(port, outputs[port.name], labels) for port in graph.outputs],
        },
    }
    chunks = require_loadable(encode(onnx_schema().ModelProto, model), "onnx")
    return out.draft({"": chunks}, ports, out.tensors, requires=f"ONNX opset {max(out.opsets)}")


def _value_info(port: Port, name: str, labels: dict[Symbolic, str]) -> dict[str, Any]:
    sizes = [
        {"dim_param": labels.setdefault(size, f"size{len(labels)}")}
        if isinstance(size, Symbolic)
        else {"dim_value": size}
        for size in port.node.shape
    ]
    tensor = {"elem_type": ELEMENT_CODES[port.dtype], "shape": {"dim": sizes}}
    return {"name": name, "type": {"tensor_type": tensor}}


_CAPABILITIES = Capabilities(
    "onnx",
    OPS.has,
    POOLS,
    limits.RANK,
    flexible=True,
    shares_buffers=True,
    integers="source",
    holds_weights=lambda node, weights: True,
    has_four_bits=lambda node: True,
    block_form="with zero points",
    highest_level=highest_level,
    has_quantized_ports=True,
)
WRITER = Writer(lambda options: _CAPABILITIES, write, PASSES, FAULTS)
