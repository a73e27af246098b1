"""Recognising the inputs that mark padding, from what the graph does with them."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, fixed_shape, largest
from poolbuild.ir.tensors import Array
from poolbuild.verify.inputs.table_indices import reached

# Some models mark padding with 1 instead. These four then come to the same in another order.
PADDINGS = ("no", "left", "right", "full")
_ON_FLAGS = {"not", "and", "or", "add", "sub", "mul", "neg", "max", "min"}
# A softmax gives nothing to a score that is lower than the others by this much.
_SHUTS_OUT = 1e3


class Mask(NamedTuple):
    """The values with which an input marks real and padded positions."""

    kept: float
    padded: float
    # What else it may hold: a float that looks like a mask can as well be a weight or a bias.
    holds: Literal["flags", "weights", "anything"] = "flags"


def mask_of(graph: Graph, port: Port) -> Mask | None:
    if port.node.kind == "bool":
        return Mask(1, 0)
    flags = _made_from_it_alone(graph, port.node)
    uses = _uses(graph, port.node, flags)
    is_named = "mask" in port.name.lower()
    if port.node.kind == "int":
        is_mask = "number" not in uses and uses - {"other"}
        return Mask(1, 0) if is_mask or is_named or "score" in uses else None
    if not uses or uses & {"other", "number"}:
        return None
    if "choice" in uses or ("score" in uses and any(map(_shuts_out, flags))):
        has_threshold = any(node.op.has("compares") and node.op.name != "equal" for node in flags)
        return Mask(1, 0, "anything" if has_threshold else "flags")
    is_spread = any(_is_smaller(port.node, node) for node in _users(graph, flags))
    if "score" in uses:
        return Mask(0, -1e4, "anything") if is_spread or is_named else None
    is_counted = any(isinstance(node.op, ops.Reduce) for node in flags)
    return Mask(1, 0, "weights") if is_spread or is_counted or is_named else None


def padded_places(shape: tuple[int, ...], padding: str) -> Array:
    """True where there is padding, along the last long axis. Each row has an amount of its own."""
    length = next((n for n in reversed(shape) if n > 1), 1)
    rows = np.arange(math.prod(shape) // length)[:, None]
    amounts = np.minimum(1 + (length // 3 + rows) % length, length - 1)
    positions = np.arange(length)
    places = {
        "no": positions < 0 * rows,
        "left": positions < amounts,
        "right": positions >= length - amounts,
        "full": positions < length * (rows == 0),
    }
    return np.reshape(places[padding], shape)


def _made_from_it_alone(graph: Graph, source: Node) -> set[Node]:
    """The nodes that only reshape, negate, scale or count the input."""
    found = {source}
    for node in graph.nodes:
        op = node.op
        is_simple = (
            op.moves_data
            or op.name in _ON_FLAGS
            or op.has("compares")
            or isinstance(op, ops.Cast | ops.Where | ops.Clip | ops.Reduce | ops.CumSum)
        )
        own = [x in found for x in node.inputs]
        is_alone = all(x in found or x.is_constant for x in node.inputs)
        is_lookup = isinstance(op, ops.Gather) and own[1]
        if any(own) and is_simple and not is_lookup and (is_alone or op.name in ("and", "or")):
            found.add(node)
    return found


def _users(graph: Graph, flags: set[Node]) -> list[Node]:
    return [node for node in graph.nodes if node not in flags and not flags.isdisjoint(node.inputs)]


def _uses(graph: Graph, source: Node, flags: set[Node]) -> set[str]:
    """How the rest of the graph takes it: to choose, as a factor, on scores, or in another way.

    A "number" is compared with values other than 0 and 1.
    """
    uses = set()
    for node in _users(graph, flags):
        name = node.op.name
        if all(x in flags or x.is_constant for x in node.inputs):
            uses.add("other")
        elif name == "where" and flags.isdisjoint(node.inputs[1:]):
            uses.add("choice")
        elif name in ("mul", "div", "matmul") and node.kind == "float":
            uses.add("factor")
        elif name in ("add", "sub", "where") and _leads_to_softmax(graph, node):
            uses.add("score")
        else:
            uses.add("other")
    if any(port.node in flags for port in graph.outputs):
        uses.add("other")
    for node in (n for n in flags if n.op.has("compares")):
        values = [x.value for x in node.inputs if x.is_constant]
        if any(np.abs(value).max(initial=0) > 1 for value in values) and _is_direct(node, source):
            uses.add("number")
    return uses


def _is_direct(comparison: Node, source: Node) -> bool:
    return any(comes_from(x, source) for x in comparison.inputs)


def comes_from(node: Node, source: Node) -> bool:
    """Whether the node is `source`, but for moves and casts."""
    while node is not source and (node.op.moves_data or isinstance(node.op, ops.Cast)):
        node = node.inputs[0]
    return node is source


def _leads_to_softmax(graph: Graph, scores: Node) -> bool:
    near = reached(graph, scores, lambda n: n.op.moves_data or isinstance(n.op, ops.Elementwise))
    return any(isinstance(n.op, ops.Softmax) and n.inputs[0] in near for n in graph.nodes)


def _shuts_out(node: Node) -> bool:
    constants = (x.value for x in node.inputs if x.is_constant and x.kind == "float")
    return any(np.abs(value).max(initial=0) >= _SHUTS_OUT for value in constants)


def _is_smaller(source: Node, user: Node) -> bool:
    return math.prod(fixed_shape(source.shape)) < largest(count(user.shape))
