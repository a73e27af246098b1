"""An MMdnn graph and its weights, as a model that keeps the source's channels-last interface."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from poolbuild import file_roles, limits
from poolbuild.encoding.wire import WireError
from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size
from poolbuild.ir.tensors import TensorType
from poolbuild.jobs import SourceFile
from poolbuild.readers.assembly import Assembly, Step
from poolbuild.readers.layer_order import Wiring, schedule
from poolbuild.readers.mmdnn import binary_graph, json_graph
from poolbuild.readers.mmdnn.operators import RULES
from poolbuild.readers.mmdnn.operators.rule import Call, Recorded, Rule
from poolbuild.readers.mmdnn.provenance import Framework, framework_of
from poolbuild.readers.mmdnn.stored_nodes import Dims, NodeDef
from poolbuild.readers.mmdnn.weights import Weights
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.source_files import FETCH_AGAIN, damaged, map_file, read_text

_INPUT = "DataInput"
# MMdnn leaves these behind when it folds the layers that read them.
_LEFTOVERS = (_INPUT, "Shape", "Const", "Constant")
_INPUT_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")


def read(assembly: Assembly) -> ParsedModel:
    nodes = read_nodes(assembly.source.files[file_roles.GRAPH])
    return convert_nodes(nodes, Weights(assembly.source), assembly)


def read_nodes(file: SourceFile) -> list[NodeDef]:
    try:
        if file.label.lower().endswith(".json"):
            decoded = json_graph.decode_nodes(read_text(file))
        else:
            decoded = binary_graph.decode_nodes(map_file(file))
        nodes = list(decoded)
    except WireError as error:
        raise damaged(file, "an MMdnn graph", error) from None
    if not nodes or not all(node.name and node.op and node.op.isprintable() for node in nodes):
        raise ModelError("the graph has no nodes, or one without a name or an op", FETCH_AGAIN)
    return nodes


def convert_nodes(nodes: Sequence[NodeDef], weights: Weights, assembly: Assembly) -> ParsedModel:
    if assembly.forgives:
        nodes = list(map(_with_named_inputs, nodes))
    wirings = _wirings(nodes)
    read_names = {name for wiring in wirings for name in wiring.inputs}
    outputs = list(assembly.options.outputs) or [
        name
        for node, wiring in zip(nodes, wirings, strict=True)
        for name in wiring.outputs
        if name not in read_names and node.op not in _LEFTOVERS
    ]
    # With no loose end, every layer is in a cycle or leads into one: let the ordering say so.
    order = schedule(
        wirings, assembly.unmade_tensors(wirings), outputs or [node.name for node in nodes]
    )
    assembly.sizer.check_names([node.name for node in nodes if node.op == _INPUT])
    assembly.runtime_objection = "MMdnn has no runtime"
    recorded = {
        name: node.recorded(index) or (_stated_shape(node) if node.op == _INPUT else None)
        for node, wiring in zip(nodes, wirings, strict=True)
        for index, name in enumerate(wiring.outputs)
    }
    inputs = [nodes[index] for index in sorted(order) if nodes[index].op == _INPUT]
    added = assembly.add_inputs(
        {node.name: _stated_shape(node) for node in inputs},
        {node.name: _input_type(node) for node in inputs},
    )
    is_as_recorded = all(
        x.shape[1:] == (_stated_shape(node) or ())[1:]
        for node, x in zip(inputs, added, strict=True)
    )
    if is_as_recorded:
        batch = next((x.shape[0] for x in added if x.shape), 1)
        assembly.guess_type = lambda name: _recorded_type(recorded[name], batch)
    framework = framework_of(nodes)
    for index in order:
        node, wiring = nodes[index], wirings[index]
        if node.op != _INPUT:
            shapes = Recorded(
                [recorded.get(name) for name in wiring.inputs], node.recorded(), is_as_recorded
            )
            rule = RULES.get(node.op)
            convert = partial(_convert, rule, node, shapes, weights, framework) if rule else None
            layer = assembly.new_layer(node.name, node.op)
            assembly.add_layer(layer, wiring.inputs, wiring.outputs, convert)
    return assembly.finish(outputs)


def _with_named_inputs(node: NodeDef) -> NodeDef:
    """An input with no name becomes one that nothing makes."""
    return node._replace(inputs=[name if name.removesuffix(":0") else "?" for name in node.inputs])


def _wirings(nodes: Sequence[NodeDef]) -> list[Wiring]:
    """A node's first output has its name, and the others are name:1, name:2..."""
    names = {node.name for node in nodes}
    extra: dict[str, int] = {}
    for node in nodes:
        if not all(name.removesuffix(":0") for name in node.inputs):
            raise ModelError("one of its inputs has no name", FETCH_AGAIN, layer=node.name)
        for name in node.inputs:
            maker, _, index = name.rpartition(":")
            if name not in names and index.isdecimal() and len(index) < 4:
                extra[maker] = max(extra.get(maker, 0), int(index))
    if sum(_further_outputs(node, extra) for node in nodes) > limits.LAYERS:
        raise ModelError(f"the graph is beyond the limit of {limits.LAYERS:,} tensors", FETCH_AGAIN)
    return [
        Wiring(
            node.name,
            [name if name in names else name.removesuffix(":0") for name in node.inputs],
            [node.name, *(f"{node.name}:{i + 1}" for i in range(_further_outputs(node, extra)))],
        )
        for node in nodes
    ]


def _further_outputs(node: NodeDef, highest_read: dict[str, int]) -> int:
    if node.op == _INPUT:
        return 0
    parts = node.attributes.get("split") if node.op == "Split" else None
    if isinstance(parts, int | list):
        return max(len(parts) if isinstance(parts, list) else parts, 1) - 1
    return highest_read.get(node.name, 0)


def _recorded_type(sizes: tuple[int | None, ...] | None, batch: Size) -> TensorType | None:
    """Lets shapes be followed past an op that we lack."""
    if sizes is None or None in sizes[1:]:
        return None
    return TensorType((batch, *filter(None, sizes[1:])))


def _stated_shape(node: NodeDef) -> tuple[int | None, ...] | None:
    stated = node.attributes.get("shape")
    return (stated.sizes if isinstance(stated, Dims) else None) or node.recorded()


def _input_type(node: NodeDef) -> str:
    dtype = node.attributes.get("dtype", "undefined")
    dtype = "float32" if dtype == "undefined" else dtype
    if not isinstance(dtype, str) or dtype not in _INPUT_TYPES:
        raise UnsupportedError(
            f"the input {node.name!r} holds {dtype!r} elements", "give the model a numeric input"
        )
    return dtype


def _convert(
    rule: Rule,
    node: NodeDef,
    shapes: Recorded,
    weights: Weights,
    framework: Framework | None,
    step: Step,
) -> list[Node]:
    rule.check(node)
    call = Call(step, node, shapes, weights, framework)
    step.params = call.declared()
    made = rule.convert(call)
    results = [made] if isinstance(made, Node) else list(made)
    if not shapes.agrees_with(results[0].shape):
        raise ModelError(
            f"it gives {list(results[0].shape)}, and the file records "
            f"{[size or -1 for size in shapes.output or ()]}",
            "MMdnn lost one of this layer's parameters: export the original model to ONNX",
        )
    return results
