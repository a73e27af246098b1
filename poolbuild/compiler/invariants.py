"""What the passes require and ensure. They are tested only with POOLBUILD_DEBUG set."""

from __future__ import annotations

from collections.abc import Callable

from poolbuild.compiler.contexts import Conversion
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import symbols_in
from poolbuild.ir.tensors import NARROW_INTEGERS
from poolbuild.passes.base import Invariant
from poolbuild.passes.simplify.common import merge_common


def _every_step(statement: str, holds: Callable[[Node, Conversion], object]) -> Invariant:
    return Invariant(
        statement, lambda graph, at: all(holds(x, at) for x in graph.nodes if x.inputs)
    )


def _no_op(statement: str, *kinds: type[ops.Op]) -> Invariant:
    return _every_step(statement, lambda x, _: not isinstance(x.op, kinds))


def _has_its_type(node: Node, _: Conversion) -> bool:
    inferred = node.op.infer([x.type for x in node.inputs])
    return (inferred.shape, inferred.dtype) == (node.shape, node.dtype)


def _has_source_names(graph: Graph, at: Conversion) -> bool:
    sources = at.source.functions.values()
    names = {port.name for each in sources for port in (*each.inputs, *each.outputs)}
    return all(port.name in names for port in (*graph.inputs, *graph.outputs))


def _has_no_lists(graph: Graph, at: Conversion) -> bool:
    is_listed = any(symbol.is_choice for symbol in symbols_in(graph.input_sizes))
    return not (is_listed and at.capabilities.lists_as_functions)


def _has_port_types(graph: Graph, at: Conversion) -> bool:
    allowed = at.capabilities.port_types
    return not allowed or all(port.dtype in allowed for port in (*graph.inputs, *graph.outputs))


TYPED = _every_step("each step has the type that its op gives", _has_its_type)
CLAIMED = _every_step("each step belongs to a layer", lambda x, _: x.layer)
CHANNELS_FIRST = _no_op("no op is wrapped for another layout", ops.ChannelsLast)
UNFUSED = _no_op("no activation is fused", ops.Clipped)
IN_FLOATS = _every_step("no step runs on levels", lambda x, _: not x.grid)
AS_READ = (TYPED, CLAIMED, CHANNELS_FIRST, UNFUSED, IN_FLOATS)

NO_TWINS = Invariant("no two steps are the same", lambda graph, _: merge_common(graph) is graph)
SOURCE_NAMES = Invariant("the ports have the source's names", _has_source_names)
NO_LEVELS = _no_op(
    "no step takes or gives levels", ops.Quantize, ops.Dequantize, ops.DynamicQuantize
)
NO_LISTS = Invariant("no size is a list, where the target takes functions", _has_no_lists)
PORT_TYPES = Invariant("each port has a type of the target's", _has_port_types)
WIDE_INTEGERS = _every_step("no integer is narrow", lambda x, _: x.dtype not in NARROW_INTEGERS)
NATIVE = _every_step(
    "the target has each op",
    lambda x, at: isinstance(x.op, ops.Pick) or at.capabilities.emits(x),
)
