"""Copying the body of a local function, or a branch of If, into the graph that calls it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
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


def _copies(
    call: Any,
    body: Sequence[Any],
    results: Sequence[str],
    rename: Callable[[str], str],
    arguments: dict[str, Any] | None = None,
) -> list[Any]:
    if len(call.output) > len(results):
        raise ModelError("it has more outputs than its body", "export the model again")
    make, caller = onnx_schema().NodeProto, call.name or call.output[0]
    copies = []
    for original in body:
        copies.append(make())
        copies[-1].CopyFrom(original)
        _rename(copies[-1], rename, arguments)
        copies[-1].name = original.name and f"{caller}/{original.name}"
    for inner, outer in zip(results, call.output, strict=False):
        copies.append(make(op_type="Identity", name=caller, input=[rename(inner)], output=[outer]))
    return copies


def function_body(call: Any, function: Any, prefix: str) -> list[Any]:
    given = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    arguments = {value.name: value for value in (*function.attribute_proto, *call.attribute)}
    return _copies(
        call, function.node, function.output, lambda name: given.get(name, prefix + name), arguments
    )


def branch_body(call: Any, condition: bool, prefix: str) -> list[Any]:
    wanted = "then_branch" if condition else "else_branch"
    graph = next((attribute.g for attribute in call.attribute if attribute.name == wanted), None)
    if graph is None:
        raise ModelError(f"the attribute {wanted!r} is missing", "export the model again")
    own = _defined_in(graph)
    constants = [
        onnx_schema().NodeProto(
            op_type="Constant",
            output=[tensor.name],
            attribute=[{"name": "value", "type": "TENSOR", "t": tensor}],
        )
        for tensor in graph.initializer
    ]
    results = [value.name for value in graph.output]
    return _copies(
        call,
        [*constants, *graph.node],
        results,
        lambda name: prefix + name if name in own else name,
    )
