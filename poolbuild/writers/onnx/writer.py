"""Laying out an .onnx file."""

from __future__ import annotations

from typing import Any

from poolbuild import limits
from poolbuild.encoding.messages import encode, require_loadable
from poolbuild.encoding.schemas import onnx_schema
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.sizes import Varying
from poolbuild.ir.tensors import DTYPES
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.capabilities import Capabilities
from poolbuild.writers.base import Plan, Writer
from poolbuild.writers.half import weights_out_of_range
from poolbuild.writers.names import Namer
from poolbuild.writers.onnx.builder import ELEMENT_CODES, GraphBuilder
from poolbuild.writers.onnx.emitters import OPS, OPSET, POOLS

_IR_VERSION = 9


def plan(graph: Graph, options: ArtifactOptions) -> Plan:
    notes: list[str] = []
    is_half = options.precision == "fp16"
    single = weights_out_of_range(graph, notes) if is_half else set()
    namer = Namer()
    inputs, outputs = namer.for_ports(graph)
    out = GraphBuilder(namer, lambda node: is_half and node not in single)

    for port in graph.inputs:
        name = out.names[port.node] = inputs[port.name]
        if port.dtype != DTYPES[port.node.kind]:
            out.names[port.node] = namer.fresh(f"{name}_cast")
            out.plain(
                "Cast", [name], out.names[port.node], to=ELEMENT_CODES[DTYPES[port.node.kind]]
            )
    for port in graph.outputs:
        if port.dtype == DTYPES[port.node.kind]:
            out.output_names.setdefault(port.node, outputs[port.name])
    for node in graph.nodes:
        if node.inputs:
            OPS.emit(out, node)
    for port in graph.outputs:
        name = out.tensor(port.node, port.node)
        if port.dtype != DTYPES[port.node.kind]:
            out.plain("Cast", [name], outputs[port.name], to=ELEMENT_CODES[port.dtype])
        elif name != outputs[port.name]:
            out.plain("Identity", [name], outputs[port.name])

    labels: dict[Varying, str] = {}
    model = {
        "ir_version": _IR_VERSION,
        "producer_name": "poolbuild",
        "opset_import": [{"domain": "", "version": OPSET}],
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
    return Plan({"": chunks}, inputs, outputs, out.emitted, out.names, notes)


def _value_info(port: Port, name: str, labels: dict[Varying, str]) -> dict[str, Any]:
    sizes = [
        {"dim_param": labels.setdefault(size, f"size{len(labels)}")}
        if isinstance(size, Varying)
        else {"dim_value": size}
        for size in port.node.shape
    ]
    tensor = {"elem_type": ELEMENT_CODES[port.dtype], "shape": {"dim": sizes}}
    return {"name": name, "type": {"tensor_type": tensor}}


WRITER = Writer(Capabilities("onnx", OPS.has, POOLS, limits.RANK, flexible=True), plan)
