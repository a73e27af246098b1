"""Laying out a .tflite or a .circle."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from poolbuild import limits
from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.chunks import size_of
from poolbuild.encoding.tflite_metadata_schema import METADATA_NAME
from poolbuild.ir import loops, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.control import LoopParts
from poolbuild.ir.program import DECODE, MAIN
from poolbuild.ir.sizes import depends_on_data
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.writers.base import Draft, IntegerKernels, Lowered, Writer
from poolbuild.writers.names import Namer
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.dialects import Dialect
from poolbuild.writers.tflite.emitters import integer_kernels
from poolbuild.writers.tflite.emitters.layers import POOLS
from poolbuild.writers.tflite.faults.gpu_operators import mark_what_the_gpu_gets_wrong
from poolbuild.writers.tflite.faults.in_place import copy_shared_views
from poolbuild.writers.tflite.gpu.cpu_first import put_cpu_steps_first
from poolbuild.writers.tflite.gpu.forecast import off_the_gpu
from poolbuild.writers.tflite.gpu.late_shapes import isolate_late_shapes, make_room
from poolbuild.writers.tflite.metadata import (
    has_metadata,
    labels_archive,
    model_metadata,
    notes_for_task_libraries,
)
from poolbuild.writers.tflite.passes import PASSES
from poolbuild.writers.tflite.passes.four_bit_convolutions import has_four_bits
from poolbuild.writers.tflite.passes.kernel_weights import holds_weights, with_kernel_weights
from poolbuild.writers.tflite.ports import give_out, name_outputs, take_in
from poolbuild.writers.tflite.prologue import call_the_prologue
from poolbuild.writers.tflite.subgraph import Operator, Subgraph, with_blocks

_MAX_RANK = 6
# The most turns of a loop that is written out, and the most steps in one.
_SHORT_LOOP, _LONGEST_TURN = 16, 128
# The signature that LiteRT's clients call when they name none.
_DEFAULT_SIGNATURE = "serving_default"


def writer_of(dialect: Dialect) -> Writer:
    writer = Writer(
        partial(_capabilities, dialect), partial(_write, dialect), PASSES, dialect.faults
    )
    if not dialect.has_integer_kernels:
        return writer
    kernels = IntegerKernels(
        integer_kernels.result_grid,
        has_average_pool=True,
        with_weights=with_kernel_weights,
        levels_for=integer_kernels.levels_for,
    )
    return writer._replace(integer_kernels=kernels)


def _capabilities(dialect: Dialect, options: ArtifactOptions) -> Capabilities:
    def most_turns(loop: Node) -> int:
        # A source's own fused op is faster than a WHILE, and slower than its steps written out.
        was_fused = loop.layer and loop.layer.type.endswith(("_SEQUENCE_LSTM", "_SEQUENCE_RNN"))
        is_wanted = was_fused or options.accelerator == "required"
        return limits.LONGEST_UNROLLED_LOOP if is_wanted else _SHORT_LOOP

    def emits(node: Node) -> bool:
        op = node.op
        if isinstance(op, ops.Loop) and _is_short(op.parts(node.inputs), most_turns(node)):
            return False
        # An op is put in ChannelsLast only once it is known to be native.
        return isinstance(node.op, ops.ChannelsLast) or dialect.ops.has(node)

    capabilities = Capabilities(
        dialect.target,
        emits,
        POOLS,
        _MAX_RANK,
        flexible=dialect.flexible,
        has_functions=dialect.flexible,
        lists_as_functions=dialect.flexible,
        shares_buffers=True,
        channels_last=True,
        port_types=dialect.port_types,
        integers="long",
        takes_longs=dialect.takes_longs,
    )
    if not dialect.has_integer_kernels:
        return capabilities
    return capabilities._replace(
        holds_weights=holds_weights,
        has_four_bits=has_four_bits,
        block_form="by cell",
        has_quantized_ports=True,
    )


def _is_short(loop: LoopParts[Node], most_turns: int) -> bool:
    """Whether to write it out, so that a GPU can run it."""
    if not loops.is_counted(loop, most_turns) or not loop.limit.value > 0:
        return False
    steps = loops.steps_of_a_turn(loop)
    keeps_shapes = all(x.shape == y.shape for x, y in zip(loop.initial, loop.states, strict=True))
    is_plain = not any(isinstance(x.op, ops.Control) or depends_on_data(x.shape) for x in steps)
    return keeps_shapes and is_plain and len(steps) <= _LONGEST_TURN


def _write(dialect: Dialect, lowered: Lowered, options: ArtifactOptions) -> Draft:
    first, namer = lowered.program.first, Namer()
    inputs, outputs = ports = namer.for_ports(lowered.program)
    whole = TfliteBuilder(
        dialect.ops, lowered, namer, dialect.scalar_shape, dialect.has_accelerators
    )
    file, functions, signatures = whole.file, [], []
    tensors: dict[Node, str] = {}
    # LiteRT-LM pairs a cache's input and output by one name in the signature.
    states = lowered.program.states if DECODE in lowered.program.functions else ()
    caches = {outputs[state.output]: inputs[state.input] for state in states}
    for index, (name, graph) in enumerate(lowered.program.functions.items()):
        out = whole.nested()
        fed = [take_in(out, port, inputs[port.name]) for port in graph.inputs]
        name_outputs(out, graph, outputs, dialect)
        out.emit_function(graph)
        given = [give_out(out, port, outputs[port.name]) for port in graph.outputs]
        functions.append(main := out.close(name, fed, given))
        if dialect.has_accelerators:
            _place(main, graph)
        for operator in _in_order(main):
            whole.count(operator.name, None if index else operator.layer)
        signatures.append(
            schema.SignatureDef(
                inputs=_by_name(main, fed, {}),
                outputs=_by_name(main, given, caches),
                signature_key=_DEFAULT_SIGNATURE if name == MAIN else name,
                subgraph_index=index,
            )
        )
        held = ((x, main.stand_ins.get(at, at)) for x, at in out.tensors.items() if x.inputs)
        tensors |= {x: main.name_of(at) for x, at in held}
    subgraphs = file.tables(functions)
    notes = _port_notes(dialect, first)
    metadata = [file.min_runtime_version()] if dialect.has_metadata else []
    if dialect.has_metadata and has_metadata(first, options):
        buffer = file.add_buffer(model_metadata(first, inputs, outputs, options))
        metadata.insert(0, schema.Metadata(name=METADATA_NAME, buffer=buffer))
        notes += notes_for_task_libraries(first)
    model = schema.Model(
        version=dialect.schema_version,
        operator_codes=file.operator_codes(),
        subgraphs=subgraphs,
        description="poolbuild",
        buffers=file.buffers,
        metadata=metadata or None,
        signature_defs=signatures,
    )
    chunks = fb.serialise(model, dialect.identifier)
    if metadata:
        chunks.append(labels_archive(first, size_of(chunks)))
    requires = (
        f"TensorFlow Lite {file.oldest_release()}" if dialect.has_accelerators else "onert 0.1"
    )
    outputs.update({name: caches[own] for name, own in outputs.items() if own in caches})
    off = [x for main in functions if dialect.has_accelerators for x in off_the_gpu(main)]
    draft = whole.draft({"": chunks}, ports, tensors, notes, requires=requires, off_accelerator=off)
    return draft._replace(main=_DEFAULT_SIGNATURE)


def _place(main: Subgraph, graph: Graph) -> None:
    """The last changes, which go by what LiteRT does with whole subgraphs."""
    if isolate_late_shapes(main):
        make_room(main, graph)
    for subgraph in with_blocks(main):
        mark_what_the_gpu_gets_wrong(subgraph)
        if subgraph.is_delegated:
            put_cpu_steps_first(subgraph)
    if main.is_delegated:
        call_the_prologue(main)
    if any(x.cause or x.blocks for x in main.operators):
        from poolbuild.writers.tflite.gpu.cpu_steps import keep_on_the_cpu

        keep_on_the_cpu(main)
    for subgraph in with_blocks(main):
        copy_shared_views(subgraph)


def _in_order(subgraph: Subgraph) -> Iterator[Operator]:
    for operator in subgraph.operators:
        for block in dict.fromkeys(operator.blocks):
            yield from _in_order(block)
        yield operator


def _by_name(subgraph: Subgraph, ports: list[int], keys: dict[str, str]) -> list[fb.Table]:
    """`keys` has the signature's name for a tensor, where that is not its own."""
    names = ((x, subgraph.name_of(x)) for x in ports)
    return [schema.TensorMap(name=keys.get(name, name), tensor_index=x) for x, name in names]


def _port_notes(dialect: Dialect, graph: Graph) -> list[str]:
    scalars = [port for port in (*graph.inputs, *graph.outputs) if not port.node.shape]
    return [
        f"the scalar {port.name!r} has the shape [1] in {dialect.target}"
        for port in scalars
        if dialect.scalar_shape
    ]
