"""Laying out a .tflite or a .circle."""

from __future__ import annotations

from functools import partial

from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.chunks import size_of
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.program import MAIN
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.writers.base import Draft, IntegerKernels, Lowered, Writer
from poolbuild.writers.names import Namer
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.dialects import Dialect
from poolbuild.writers.tflite.emitters import integer_kernels
from poolbuild.writers.tflite.emitters.layers import POOLS
from poolbuild.writers.tflite.metadata import (
    METADATA_NAME,
    has_metadata,
    labels_archive,
    model_metadata,
    notes_for_task_libraries,
)
from poolbuild.writers.tflite.passes import PASSES
from poolbuild.writers.tflite.passes.kernel_weights import holds_weights, with_kernel_weights
from poolbuild.writers.tflite.ports import give_out, name_outputs, take_in

_MAX_RANK = 6
# The signature that LiteRT's clients call when they name none.
_DEFAULT_SIGNATURE = "serving_default"


def writer_of(dialect: Dialect) -> Writer:
    capabilities = Capabilities(
        dialect.target,
        # An op is put in ChannelsLast only once it is known to be native.
        lambda node: isinstance(node.op, ops.ChannelsLast) or dialect.ops.has(node),
        POOLS,
        _MAX_RANK,
        flexible=dialect.flexible,
        has_functions=dialect.flexible,
        channels_last=True,
        port_types=dialect.port_types,
        integers="long",
        takes_longs=dialect.takes_longs,
    )
    writer = Writer(lambda options: capabilities, partial(_write, dialect), PASSES, dialect.faults)
    if not dialect.has_integer_kernels:
        return writer
    capabilities = capabilities._replace(
        holds_weights=holds_weights,
        has_four_bits=lambda node: isinstance(node.op.core, ops.Linear),
        has_quantized_ports=True,
    )
    kernels = IntegerKernels(
        integer_kernels.result_grid,
        has_average_pool=True,
        with_weights=with_kernel_weights,
        levels_for=integer_kernels.levels_for,
    )
    return writer._replace(capabilities=lambda options: capabilities, integer_kernels=kernels)


def _write(dialect: Dialect, lowered: Lowered, options: ArtifactOptions) -> Draft:
    first, namer = lowered.program.first, Namer()
    inputs, outputs = ports = namer.for_ports(lowered.program)
    whole = TfliteBuilder(dialect.ops, lowered, namer, dialect.scalar_shape)
    file, subgraphs, signatures = whole.file, [], []
    tensors: dict[Node, str] = {}
    for index, (name, graph) in enumerate(lowered.program.functions.items()):
        out = whole.nested()
        out.emitted = {} if index else whole.emitted
        fed = [take_in(out, port, inputs[port.name]) for port in graph.inputs]
        name_outputs(out, graph, outputs, dialect)
        out.emit_function(graph)
        given = [give_out(out, port, outputs[port.name]) for port in graph.outputs]
        subgraphs.append(out.table(name, fed, given))
        signatures.append(
            schema.SignatureDef(
                inputs=_by_name(out, fed),
                outputs=_by_name(out, given),
                signature_key=_DEFAULT_SIGNATURE if name == MAIN else name,
                subgraph_index=index,
            )
        )
        tensors |= {x: out.names[at] for x, at in out.tensors.items() if x.inputs}
    notes = _port_notes(dialect, first)
    metadata = [file.min_runtime_version()] if dialect.has_metadata else []
    if dialect.has_metadata and has_metadata(first, options):
        buffer = file.add_buffer(model_metadata(first, inputs, outputs, options))
        metadata.insert(0, schema.Metadata(name=METADATA_NAME, buffer=buffer))
        notes += notes_for_task_libraries(first)
    model = schema.Model(
        version=dialect.schema_version,
        operator_codes=file.operator_codes(),
        subgraphs=subgraphs + file.inner_subgraphs,
        description="poolbuild",
        buffers=file.buffers,
        metadata=metadata or None,
        signature_defs=signatures,
    )
    chunks = fb.serialise(model, dialect.identifier)
    if metadata:
        chunks.append(labels_archive(first, size_of(chunks)))
    return whole.draft({"": chunks}, ports, tensors, notes)


def _by_name(subgraph: TfliteBuilder, ports: list[int]) -> list[fb.Table]:
    return [schema.TensorMap(name=subgraph.names[x], tensor_index=x) for x in ports]


def _port_notes(dialect: Dialect, graph: Graph) -> list[str]:
    scalars = [port for port in (*graph.inputs, *graph.outputs) if not port.node.shape]
    return [
        f"the scalar {port.name!r} has the shape [1] in {dialect.target}"
        for port in scalars
        if dialect.scalar_shape
    ]
