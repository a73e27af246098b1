"""The `layout = "nhwc"` setting: images enter and leave the artifact channels-last."""

from __future__ import annotations

from collections import defaultdict

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import BETWEEN_LAYERS, Graph, Node, Port, placeholder
from poolbuild.passes.layout import ANY_LAYOUT, Order

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
# These read axis 1 of their first input as channels, and give them back there.
_CHANNELS_FIRST = (
    ops.BatchNorm,
    ops.Conv,
    ops.ConvTranspose,
    ops.DepthToSpace,
    ops.Lrn,
    ops.MaxIndices,
    ops.Pool,
    ops.PRelu,
    ops.RoiAlign,
    ops.RoiMaxPool,
    ops.ScaleShift,
    ops.Unpool,
)


def with_nhwc_ports(graph: Graph, notes: list[str]) -> tuple[Graph, dict[Port, Order]]:
    """Also gives each port that changed, with the transpose that restores the source's order."""
    images = _channels_first_images(graph)
    turned: dict[Port, Order] = {}

    def noted(side: str, port: Port, node: Node) -> Port:
        notes.append(
            f"{side} {port.name!r} is NHWC {list(node.shape)}, "
            f"where the source has NCHW {list(port.node.shape)}"
        )
        turned[port._replace(node=node)] = TO_NCHW
        return port._replace(node=node)

    inputs, restored = [], {}
    for port in graph.inputs:
        if port.node in images:
            fed = placeholder(tuple(port.node.shape[axis] for axis in TO_NHWC), port.node.kind)
            restored[port.node] = _transposed(fed, TO_NCHW)
            port = noted("input", port, fed)
        inputs.append(port)
    results = graph.rewritten(lambda node, original: restored.get(original)).outputs
    outputs = [
        noted("output", new, _transposed(new.node, TO_NHWC)) if old.node in images else new
        for old, new in zip(graph.outputs, results, strict=True)
    ]
    for port in (*inputs, *outputs):
        if port.node.rank == 4 and port not in turned:
            notes.append(f"{port.name!r} stays {list(port.node.shape)}: no layer treats it as NCHW")
    return Graph(inputs, outputs), turned


def _transposed(x: Node, order: Order) -> Node:
    result = compose.transpose(x, order)
    result.layer = BETWEEN_LAYERS
    return result


def _is_channels_first(node: Node) -> bool:
    if isinstance(node.op, ops.Resize):
        return min(node.op.changed_axes(node.inputs[0].shape), default=0) >= 2
    return isinstance(node.op, _CHANNELS_FIRST)


def _channels_first_images(graph: Graph) -> set[Node]:
    """The tensors of four axes that reach such an op, or come from one, with no axis moved."""
    neighbours: defaultdict[Node, list[Node]] = defaultdict(list)
    pending = []
    for node in graph.nodes:
        if node.rank == 4 and _is_channels_first(node):
            pending += [node, node.inputs[0]]
        elif node.rank == 4 and isinstance(node.op, ANY_LAYOUT):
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
