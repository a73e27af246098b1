"""Running a linear layer on the image whose pixels are its rows, where a convolution is next to it.

Both then work on one packed tensor, and only the linear layer's other side is transposed.

Before: y = linear(gelu(rows(conv(image(linear(x))))))
After:  y = rows(conv(gelu(conv(conv(image(x))))))
"""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import compose, ops
from poolbuild.ir.axes import inverse
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, Origin, apply
from poolbuild.ir.windows import unit


def run_linear_layers_on_images(graph: Graph) -> Graph:
    copies: dict[Node, Node] = {}

    def on_image(linear: Node, x: Node) -> Node:
        weights, *bias = (copies[each] for each in linear.inputs[1:])
        kernel = compose.reshape(weights, (*weights.shape, 1, 1))
        return _as_part_of(linear, apply(ops.Conv(tuple(map(unit, x.shape[2:]))), x, kernel, *bias))

    def after_an_image(linear: Node) -> Node | None:
        image, *steps = _chain_to(linear.inputs[0], graph, ops.Unary)
        if not (isinstance(image.op, ops.Conv) and _turns_into_rows([image, *steps])):
            return None
        x = copies[image]
        for step in (step for step in steps if isinstance(step.op, ops.Unary)):
            x = _as_part_of(step, apply(step.op, x))
        rows = compose.transpose(on_image(linear, x), (0, 2, 3, 1))
        return claimed(compose.reshape(rows, linear.shape), linear.origin)

    def before_an_image(image: Node) -> Node | None:
        linear = (chain := _chain_to(image, graph))[0]
        is_only_use = _is_plain_linear(linear) and graph.uses[linear] == 1
        if not (is_only_use and _turns_into_rows(chain, is_backwards=True)):
            return None
        x, (batch, _, height, width) = copies[linear.inputs[0]], image.shape
        pixels = compose.reshape(x, (batch, height, width, x.shape[-1]))
        return on_image(linear, compose.transpose(pixels, (0, 3, 1, 2)))

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        found = after_an_image(original) if _is_plain_linear(original) else None
        if isinstance(original.op, ops.Conv) and (image := before_an_image(original.inputs[0])):
            inputs = image, *inputs[1:]
        copies[original] = found or original.with_inputs(inputs)
        return copies[original]

    has_both = {ops.Conv, ops.Linear} <= {type(node.op) for node in graph.nodes}
    return graph.rebuilt(build) if has_both else graph


def _is_plain_linear(node: Node) -> bool:
    return isinstance(node.op, ops.Linear) and all(x.is_constant for x in node.inputs[1:])


def _as_part_of(original: Node, made: Node) -> Node:
    return claimed(made, Origin(original.layer, precise=original.origin.precise))


def _chain_to(last: Node, graph: Graph, *others: type[ops.Op]) -> list[Node]:
    """The reshapes, transposes and `others` that only lead to it, after what they start from."""
    chain = [last]
    while (
        isinstance(chain[0].op, (ops.Reshape, ops.Transpose, *others)) and graph.uses[chain[0]] == 1
    ):
        chain.insert(0, chain[0].inputs[0])
    return chain


def _turns_into_rows(chain: Sequence[Node], *, is_backwards: bool = False) -> bool:
    """Whether it leads from an image to the same values with their channels last."""
    turns = [node for node in chain[1:] if isinstance(node.op, ops.Transpose)]
    if len(turns) != 1:
        return False
    (turn,), image, rows = turns, chain[0], chain[-1]
    planes, order = turn.inputs[0], (0, *range(2, turn.rank), 1)
    if is_backwards:
        image, rows, planes, order = rows, image, turn, inverse(order)
    return (
        image.rank == 4
        and turn.op == ops.Transpose(order)
        and planes.shape[:2] == image.shape[:2]
        and rows.shape[-1] == image.shape[1]
    )
