"""Copying the body of a local function, a branch or a loop into the graph that calls it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from poolbuild.encoding.schemas import onnx_schema
from poolbuild.errors import ModelError


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _defined_in(graph: Any) -> set[str]:
    names = {value.name for value in (*graph.input, *graph.initializer)}
    return names.union(*(node.output for node in graph.node))


def captured_names(node: Any) -> Iterator[str]:
    """The outer tensors that a node's subgraphs read."""
    for graph in _subgraphs(node):
        used = [value.name for value in graph.output]
        for inner in graph.node:
            used += [*inner.input, *captured_names(inner)]
        own = _defined_in(graph)
        yield from (name for name in used if name not in own)


def _rename(node: Any, rename: Callable[[str], str], arguments: dict[str, Any] | None) -> None:
    """In a function, `arguments` are the attributes of the call, which the node may refer to."""
    node.input[:] = [name and rename(name) for name in node.input]
    node.output[:] = [name and rename(name) for name in node.output]
    for attribute in list(node.attribute) if arguments is not None else ():
        if arguments and attribute.ref_attr_name in arguments:
            name = attribute.name
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            node.attribute.remove(attribute)
    for graph in _subgraphs(node):
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = rename(value.name)
        for inner in graph.node:
            _rename(inner, rename, arguments)


def _name_of(call: Any) -> str:
    return str(call.name or call.output[0])


def _copies(
    caller: str,
    body: Sequence[Any],
    rename: Callable[[str], str],
    arguments: dict[str, Any] | None = None,
) -> list[Any]:
    copies = []
    for original in body:
        copies.append(onnx_schema().NodeProto())
        copies[-1].CopyFrom(original)
        _rename(copies[-1], rename, arguments)
        copies[-1].name = original.name and f"{caller}/{original.name}"
    return copies


def _handing_over(call: Any, results: Sequence[str]) -> list[Any]:
    """Nodes that give a body's results the names of the call's outputs."""
    if len(call.output) > len(results):
        raise ModelError("it has more outputs than its body", "export the model again")
    make = partial(onnx_schema().NodeProto, op_type="Identity", name=_name_of(call))
    return [make(input=[a], output=[b]) for a, b in zip(results, call.output, strict=False)]


def function_body(call: Any, function: Any, prefix: str) -> list[Any]:
    given = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    arguments = {value.name: value for value in (*function.attribute_proto, *call.attribute)}

    def rename(name: str) -> str:
        return given.get(name, prefix + name)

    nodes = _copies(_name_of(call), function.node, rename, arguments)
    return nodes + _handing_over(call, list(map(rename, function.output)))


def graph_body(caller: str, graph: Any, prefix: str) -> tuple[list[str], list[Any], list[str]]:
    """A subgraph's inputs, nodes and outputs, with a prefix on each name that it defines."""
    own = _defined_in(graph)

    def rename(name: str) -> str:
        return prefix + name if name in own else name

    constants = [
        onnx_schema().NodeProto(
            op_type="Constant",
            output=[tensor.name],
            attribute=[{"name": "value", "type": "TENSOR", "t": tensor}],
        )
        for tensor in graph.initializer
    ]
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [rename(value.name) for value in graph.input if value.name not in stored]
    nodes = _copies(caller, [*constants, *graph.node], rename)
    return inputs, nodes, [rename(value.name) for value in graph.output]


def branch_body(call: Any, condition: bool, prefix: str) -> list[Any]:
    wanted = "then_branch" if condition else "else_branch"
    graph = next((attribute.g for attribute in call.attribute if attribute.name == wanted), None)
    if graph is None:
        raise ModelError(f"the attribute {wanted!r} is missing", "export the model again")
    _, nodes, results = graph_body(_name_of(call), graph, prefix)
    return nodes + _handing_over(call, results)
