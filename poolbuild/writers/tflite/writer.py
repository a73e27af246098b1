"""Laying out a .tflite or a .circle."""

from __future__ import annotations

from functools import partial

from poolbuild.encoding import flatbuffer as fb
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Node, Port
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.capabilities import Capabilities
from poolbuild.passes.layout import ANY_LAYOUT, to_channels_last
from poolbuild.passes.lowering import lower
from poolbuild.writers.base import Plan, Writer
from poolbuild.writers.names import Namer
from poolbuild.writers.ports import with_port_types
from poolbuild.writers.tflite import schema
from poolbuild.writers.tflite.dialects import Dialect
from poolbuild.writers.tflite.fusion import fuse_activations
from poolbuild.writers.tflite.layers import CHANNELS_LAST, POOLS
from poolbuild.writers.tflite.subgraph import DTYPES, Subgraph
from poolbuild.writers.tflite.weights import narrowed_layers

_MAX_RANK = 6
# The signature that LiteRT's clients call when they name none.
_SIGNATURE = "serving_default"


def writer_of(dialect: Dialect) -> Writer:
    def emits_or_waits(node: Node) -> bool:
        # Whether these are native can depend on their layout, as for a softmax over channels,
        # and a rewrite would tie them to the source's. So they are lowered once that is settled.
        return isinstance(node.op, ANY_LAYOUT) or dialect.ops.has(node)

    capabilities = Capabilities(
        dialect.target, emits_or_waits, POOLS, _MAX_RANK, channels_last=True
    )
    plan = partial(_plan, dialect, capabilities)
    return Writer(capabilities, plan)


def _plan(
    dialect: Dialect, capabilities: Capabilities, graph: Graph, options: ArtifactOptions
) -> Plan:
    notes: list[str] = []
    graph = with_port_types(graph, dialect.target, dialect.port_types, notes)
    for port in (*graph.inputs, *graph.outputs):
        if dialect.scalar_shape and not port.node.shape:
            notes.append(f"the scalar {port.name!r} has the shape [1] in {dialect.target}")
    graph = to_channels_last(graph, lambda node: isinstance(node.op, CHANNELS_LAST))
    graph = lower(graph, capabilities._replace(emits=partial(_is_final, dialect)))
    graph, activations = fuse_activations(graph)

    namer = Namer()
    inputs, outputs = namer.for_ports(graph)
    subgraph = Subgraph(namer, dialect.scalar_shape)
    subgraph.activations = activations
    subgraph.precisions = narrowed_layers(graph, options.precision, notes)

    fed = {port.name: _take(subgraph, port, inputs[port.name], notes) for port in graph.inputs}
    for port in graph.outputs:
        needs_copy = dialect.overwrites_outputs and graph.uses[port.node] > 1
        if port.node.inputs and port.dtype == DTYPES[port.node.kind] and not needs_copy:
            subgraph.port_names.setdefault(port.node, outputs[port.name])
    for node in graph.nodes:
        if node.inputs:
            subgraph.begin(node.layer)
            dialect.ops.emit(subgraph, node)
    subgraph.begin(None)
    given = {port.name: _give(subgraph, port, outputs[port.name]) for port in graph.outputs}

    model = _model(dialect, subgraph, fed, given)
    tensors = {x: subgraph.names[at] for x, at in subgraph.of_node.items() if not x.is_constant}
    files = {"": fb.serialise(model, dialect.identifier)}
    return Plan(files, inputs, outputs, subgraph.emitted, tensors, notes)


def _is_final(dialect: Dialect, node: Node) -> bool:
    return isinstance(node.op, ops.ChannelsLast) or dialect.ops.has(node)


def _take(subgraph: Subgraph, port: Port, name: str, notes: list[str]) -> int:
    node, inner = port.node, DTYPES[port.node.kind]
    subgraph.of_node[node] = tensor = subgraph.tensor(name, node.shape, port.dtype)
    if port.dtype != inner:
        subgraph.cast(tensor, port.dtype, subgraph.result(node), inner)
    if port.dtype == "int64":
        notes.append(f"input {port.name!r} is int64, but its values must fit in an int32")
    return tensor


def _give(subgraph: Subgraph, port: Port, name: str) -> int:
    node, inner = port.node, DTYPES[port.node.kind]
    if subgraph.port_names.get(node) == name:
        return subgraph[node]
    tensor = subgraph.tensor(name, node.shape, port.dtype)
    if port.dtype != inner:
        return subgraph.cast(subgraph[node], inner, tensor, port.dtype)
    # An input, a constant or another output: each output needs a tensor of its own.
    return subgraph.reshape(subgraph[node], node.shape, tensor)


def _model(
    dialect: Dialect, subgraph: Subgraph, inputs: dict[str, int], outputs: dict[str, int]
) -> fb.Table:
    def by_name(ports: dict[str, int]) -> list[fb.Table]:
        return [schema.TensorMap(name=subgraph.names[x], tensor_index=x) for x in ports.values()]

    main = schema.SubGraph(
        tensors=subgraph.tensors,
        inputs=list(inputs.values()),
        outputs=list(outputs.values()),
        operators=subgraph.operators,
        name="main",
    )
    signature = schema.SignatureDef(
        inputs=by_name(inputs), outputs=by_name(outputs), signature_key=_SIGNATURE
    )
    return schema.Model(
        version=dialect.schema_version,
        operator_codes=subgraph.operator_codes(),
        subgraphs=[main],
        description="poolbuild",
        buffers=subgraph.buffers,
        signature_defs=[signature],
    )
