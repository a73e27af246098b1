"""The `layout = "nhwc"` setting: images enter and leave the artifact channels-last.

Before: input x [N, C, H, W]; y = conv(x)
After:  input x [N, H, W, C]; y = conv(transpose(x))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from poolbuild.ir import compose, ops
from poolbuild.ir.axes import TO_NCHW, TO_NHWC, Permutation
from poolbuild.ir.graph import Graph, Port, between_layers
from poolbuild.ir.nodes import Node, placeholder


def with_nhwc_ports(
    graph: Graph, states: Collection[str], notes: list[str]
) -> tuple[Graph, dict[Port, Permutation]]:
    """Also gives each port that changed, with the transpose that restores the source's order.

    The ports in `states` stay as they are, so that one can still feed the other.
    """
    images = _channels_first_images(graph)
    turned: dict[Port, Permutation] = {}

    def noted(side: str, port: Port, node: Node) -> Port:
        notes.append(
            f"{side} {port.name!r} is NHWC {list(node.shape)}, "
            f"where the source has NCHW {list(port.node.shape)}"
        )
        changed = port._replace(node=node)
        turned[changed] = TO_NCHW
        return changed

    changes = {}
    for port in graph.inputs:
        if port.node in images and port.name not in states:
            fed = placeholder(tuple(port.node.shape[axis] for axis in TO_NHWC), port.node.dtype)
            changes[port.node] = noted("input", port, fed), compose.transpose(fed, TO_NCHW)
    inner = graph.with_inputs(changes)
    inputs, outputs = inner.inputs, list(inner.outputs)
    for index, port in enumerate(inner.outputs):
        if graph.outputs[index].node in images and port.name not in states:
            given = between_layers(compose.transpose(port.node, TO_NHWC))
            outputs[index] = noted("output", port, given)
    for port in (*inputs, *outputs):
        if port.node.rank == 4 and port not in turned and port.name not in states:
            notes.append(f"{port.name!r} stays {list(port.node.shape)}: no layer treats it as NCHW")
    return inner.with_ports(inputs, outputs), turned


def _is_channels_first(node: Node) -> bool:
    if isinstance(node.op, ops.Resize):
        return min(node.op.changed_axes(node.inputs[0].shape), default=0) >= 2
    return node.op.has("channels_first")


def _channels_first_images(graph: Graph) -> set[Node]:
    """The tensors of four axes that reach a channels-first op, or come from one, unmoved."""
    neighbours: defaultdict[Node, list[Node]] = defaultdict(list)
    pending = []
    for node in graph.nodes:
        if node.rank == 4 and _is_channels_first(node):
            pending += [node, node.inputs[0]]
        elif node.rank == 4 and node.op.has("any_layout"):
            for source in () if isinstance(node.op, ops.Transpose) else node.inputs:
                if source.rank == 4 and not source.is_constant:
                    neighbours[node].append(source)
                    neighbours[source].append(node)
    images: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in images:
            images.add(node)
            pending += neighbours[node]
    return images
