"""Laying out a .tflite or a .circle."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding.chunks import size_of
from poolbuild.ir import ops
from poolbuild.ir.blocks import main_block
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.sizes import Symbolic, may_be_empty
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.layout.transposes import to_channels_last
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.lowering import rewrite_to_native
from poolbuild.passes.pipeline import Passes
from poolbuild.writers.base import Draft, IntegerKernels, Lowered, Writer
from poolbuild.writers.names import Namer
from poolbuild.writers.tflite import integer_kernels, schema
from poolbuild.writers.tflite.control_flow import emit_block
from poolbuild.writers.tflite.dialects import Dialect
from poolbuild.writers.tflite.fusion import fuse_activations
from poolbuild.writers.tflite.gpu_warnings import note_gpu_limits
from poolbuild.writers.tflite.gpu_workarounds import workaround
from poolbuild.writers.tflite.in_place import copy_shared_views
from poolbuild.writers.tflite.layers import CHANNELS_LAST
from poolbuild.writers.tflite.merge_barriers import add_merge_barriers
from poolbuild.writers.tflite.metadata import (
    METADATA_NAME,
    has_metadata,
    labels_archive,
    model_metadata,
    notes_for_task_libraries,
)
from poolbuild.writers.tflite.model_file import ModelFile
from poolbuild.writers.tflite.quantized_forms import holds_weights, with_kernel_weights
from poolbuild.writers.tflite.spare_channels import clear_spare_channels
from poolbuild.writers.tflite.subgraph import DTYPES, Subgraph
from poolbuild.writers.tflite.whole_kernels import padded_first

_MAX_RANK = 6
# The signature that LiteRT's clients call when they name none.
_DEFAULT_SIGNATURE = "serving_default"


def writer_of(dialect: Dialect) -> Writer:
    capabilities = Capabilities(
        dialect.target,
        # An op is put in ChannelsLast only once it is known to be native.
        lambda node: isinstance(node.op, ops.ChannelsLast) or dialect.ops.has(node),
        dialect.pools,
        _MAX_RANK,
        flexible=dialect.flexible,
        lists_as_graphs=dialect.flexible,
        channels_last=True,
        port_types=dialect.port_types,
        integers="long",
        takes_longs=dialect.takes_longs,
        guards=dialect.guards,
        workaround=padded_first,
    )
    before, after = _layout_passes, {"fusing activations": fuse_activations}
    if dialect.runs_on_gpus:
        capabilities = capabilities._replace(workaround=lambda x: padded_first(x) or workaround(x))
        before = _gpu_and_layout_passes
        after = {
            "clearing spare channels": clear_spare_channels,
            "adding merge barriers": add_merge_barriers,
            **after,
            "copying shared views": copy_shared_views,
        }
    writer = Writer(lambda options: capabilities, partial(_write, dialect), before, after)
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


def _gpu_and_layout_passes(target: Capabilities, notes: list[str]) -> Passes:
    noting = partial(note_gpu_limits, notes=notes)
    return {"noting the GPU's limits": noting, **_layout_passes(target, notes)}


def _layout_passes(target: Capabilities, notes: list[str]) -> Passes:
    """Whether an op that works in any layout is native can depend on the layout that it gets.

    A softmax over channels is native once they come last. Rewriting it would tie it to the
    source's layout, so those ops are lowered after the layout is settled.
    """
    return {
        "lowering image ops": partial(rewrite_to_native, target=target, postponed="any_layout"),
        "moving channels last": partial(
            to_channels_last, needs_it=lambda node: isinstance(node.op, CHANNELS_LAST)
        ),
    }


def _write(dialect: Dialect, graphs: Sequence[Lowered], options: ArtifactOptions) -> Draft:
    first = graphs[0].graph
    file, namer = ModelFile(len(graphs), has_control_flow=first.has_control_flow), Namer()
    inputs, outputs = namer.for_ports(first)
    subgraphs, signatures = [], []
    tensors: dict[Node, str] = {}
    emitted: dict[Layer, list[str]] = {}
    for index, (graph, precision) in enumerate(graphs):
        subgraph = Subgraph(file, namer, precision, dialect.scalar_shape)
        fed = [_take(subgraph, port, inputs[port.name]) for port in graph.inputs]
        given = _emit_all(dialect, subgraph, graph, outputs)
        key = _signature_key(graph) if index else _DEFAULT_SIGNATURE
        subgraphs.append(subgraph.table(key if index else "main", fed, given))
        signatures.append(
            schema.SignatureDef(
                inputs=_by_name(subgraph, fed),
                outputs=_by_name(subgraph, given),
                signature_key=key,
                subgraph_index=index,
            )
        )
        tensors |= {x: subgraph.names[at] for x, at in subgraph.of_node.items() if x.inputs}
        emitted = subgraph.emitted if not index else emitted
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
    return Draft({"": chunks}, inputs, outputs, emitted, tensors, notes, file.op_counts)


def _emit_all(
    dialect: Dialect, subgraph: Subgraph, graph: Graph, names: dict[str, str]
) -> list[int]:
    """Gives the tensors of the outputs."""
    for port in graph.outputs:
        needs_copy = dialect.overwrites_outputs and graph.uses[port.node] > 1
        # LiteRT's Python API fails on an empty output that comes straight from a slice.
        needs_copy |= may_be_empty(port.node.shape)
        has_own_tensor = port.node.inputs and not isinstance(port.node.op, ops.Pick)
        if has_own_tensor and port.dtype == _held_as(port.node) and not needs_copy:
            subgraph.port_names.setdefault(port.node, names[port.name])
    emit_block(dialect.ops, subgraph, main_block(graph))
    subgraph.begin(None)
    return [_give(subgraph, port, names[port.name]) for port in graph.outputs]


def _held_as(node: Node) -> str:
    return node.grid.dtype if node.grid else DTYPES[node.dtype]


def _port_tensor(subgraph: Subgraph, port: Port, name: str) -> int:
    if port.grid:
        return subgraph.on_grid(name, port.node.shape, port.grid)
    return subgraph.tensor(name, port.node.shape, port.dtype)


def _converted(subgraph: Subgraph, port: Port, source: int, old: str, output: int, new: str) -> int:
    if port.grid:
        return subgraph.add("QUANTIZE", [source], output)
    return subgraph.cast(source, old, output, new)


def _take(subgraph: Subgraph, port: Port, name: str) -> int:
    node, inner = port.node, _held_as(port.node)
    subgraph.of_node[node] = tensor = _port_tensor(subgraph, port, name)
    if port.dtype != inner:
        _converted(subgraph, port, tensor, port.dtype, subgraph.result(node), inner)
    return tensor


def _give(subgraph: Subgraph, port: Port, name: str) -> int:
    node, inner = port.node, _held_as(port.node)
    if subgraph.port_names.get(node) == name:
        return subgraph[node]
    tensor = _port_tensor(subgraph, port, name)
    if port.dtype != inner:
        return _converted(subgraph, port, subgraph[node], inner, tensor, port.dtype)
    # An input, a constant or another output: each output needs a tensor of its own.
    return subgraph.copy(node, tensor)


def _by_name(subgraph: Subgraph, ports: list[int]) -> list[fb.Table]:
    return [schema.TensorMap(name=subgraph.names[x], tensor_index=x) for x in ports]


def _signature_key(graph: Graph) -> str:
    """As shape_1x3x512x512, with a part for each input. An axis that has a range is an n."""
    shapes = (
        "x".join("n" if isinstance(size, Symbolic) else str(size) for size in port.node.shape)
        for port in graph.inputs
    )
    return "_".join(["shape", *filter(None, shapes)])


def _port_notes(dialect: Dialect, graph: Graph) -> list[str]:
    scalars = [port for port in (*graph.inputs, *graph.outputs) if not port.node.shape]
    return [
        f"the scalar {port.name!r} has the shape [1] in {dialect.target}"
        for port in scalars
        if dialect.scalar_shape
    ]
