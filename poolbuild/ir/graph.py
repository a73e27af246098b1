"""Nodes and graphs. A node has one result, so it also stands for that tensor."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir.ops import Binary, Constant, Input, Op, Transpose
from poolbuild.ir.size_arithmetic import evaluate_on_sizes, kind_in, refuse_flexible_value, settled
from poolbuild.ir.sizes import Shape
from poolbuild.ir.tensors import NUMPY_TYPES, Array, Kind, TensorType, check_size


class Layer(NamedTuple):
    """The source layer that a node came from. Names can repeat; `number` doesn't."""

    number: int
    name: str
    type: str
    line: int | None = None


# Owns what serves the graph as a whole: changes of layout, and work at the ports.
BETWEEN_LAYERS = Layer(0, "", "layout change")


class Node:
    __slots__ = ("axes", "inputs", "kind", "layer", "op", "precise", "shape", "tensor")

    def __init__(self, op: Op, inputs: tuple[Node, ...], result: TensorType) -> None:
        self.op = op
        self.inputs = inputs
        self.shape: Shape = result.shape
        self.kind: Kind = result.kind
        self.layer: Layer | None = None
        # The source tensor that this node equals, once that is transposed by `axes`.
        self.tensor: str | None = None
        self.axes: tuple[int, ...] | None = None
        # Half precision would make it wrong rather than just rough.
        self.precise = False

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.kind)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.op, Constant)

    @property
    def weights(self) -> Constant:
        if not isinstance(self.op, Constant):
            raise UnsupportedError(
                "one of its parameters is computed at run time, and must be a constant",
                "export the model with that input as a constant",
            )
        return self.op

    @property
    def value(self) -> Array:
        return self.weights.evaluate(())

    def with_inputs(self, inputs: tuple[Node, ...]) -> Node:
        node = Node(self.op, inputs, self.type)
        node.layer, node.tensor, node.axes = self.layer, self.tensor, self.axes
        node.precise = self.precise
        return node

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.kind}{list(self.shape)}>"

    def operand(self, other: Node | Array | float) -> Node:
        """`other` as a node with this one's element type."""
        if isinstance(other, Node):
            return other
        return constant(np.asarray(other, NUMPY_TYPES[self.kind]))

    def __add__(self, other: Node | Array | float) -> Node:
        return apply(Binary("add"), self, self.operand(other))

    def __sub__(self, other: Node | Array | float) -> Node:
        return apply(Binary("sub"), self, self.operand(other))

    def __rsub__(self, other: float) -> Node:
        return self.operand(other) - self

    def __mul__(self, other: Node | Array | float) -> Node:
        return apply(Binary("mul"), self, self.operand(other))

    def __truediv__(self, other: Node | Array | float) -> Node:
        return apply(Binary("div"), self, self.operand(other))

    def __rtruediv__(self, other: float) -> Node:
        return self.operand(other) / self

    def __pow__(self, other: Node | float) -> Node:
        return apply(Binary("pow"), self, self.operand(other))


def constant(array: Array, scale: Array | None = None) -> Node:
    return Node(Constant(array, scale), (), TensorType(array.shape, kind_in(array)))


def placeholder(shape: Shape, kind: Kind = "float") -> Node:
    check_size(shape)
    return Node(Input(), (), TensorType(shape, kind))


def apply(op: Op, *inputs: Node) -> Node:
    """Check an op against its inputs and add it, or fold it if they are all constant."""
    result = op.infer([node.type for node in inputs])
    check_size(result.shape)
    if all(node.is_constant for node in inputs):
        return _folded(op, inputs, result)
    if any(node.is_constant and node.weights.array.dtype == object for node in inputs):
        refuse_flexible_value()
    return Node(op, inputs, result)


def _folded(op: Op, inputs: Sequence[Node], result: TensorType) -> Node:
    first = inputs[0].weights
    if isinstance(op, Transpose):
        scale = None if first.scale is None else first.scale.transpose(op.perm)
        return constant(first.array.transpose(op.perm), scale)
    if not op.gives_view:
        check_size(result.shape, limits.COMPUTED_ELEMENTS)
    values = [node.value for node in inputs]
    if not op.moves_data:
        # Libraries differ in the last bit of exp or a dot product. Rounding from double hides
        # that, so the bytes don't depend on the processor.
        values = [v.astype(np.float64) if v.dtype == np.float32 else v for v in values]
    with np.errstate(all="ignore"):
        is_plain = all(v.dtype != object for v in values)
        value = op.evaluate(values) if is_plain else evaluate_on_sizes(op, values, result.kind)
        return constant(settled(np.asarray(value), result.kind))


def walk(results: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes that `results` need, each after its inputs, short of those where `stop` holds."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(node, False) for node in reversed(list(results))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen and not (stop and stop(node)):
            seen.add(node)
            pending.append((node, True))
            pending += [(source, False) for source in node.inputs[::-1]]
    return order


def unclaimed(results: Iterable[Node]) -> list[Node]:
    """The nodes behind `results` that belong to no layer yet: those that were just made."""
    return walk(results, stop=lambda node: node.layer is not None or not node.inputs)


class Port(NamedTuple):
    """An input or output, with the name and the element type that callers see."""

    name: str
    node: Node
    dtype: str = "float32"
    # For an input of pixels: "RGB", "BGR" or "GRAY".
    color: str | None = None
    # For the output that scores classes: their names.
    labels: tuple[str, ...] = ()


class Graph:
    """Ports, and whatever the outputs need. Dead code is never part of a graph."""

    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)

    @cached_property
    def nodes(self) -> list[Node]:
        return walk(port.node for port in self.outputs)

    @cached_property
    def uses(self) -> Counter[Node]:
        uses = Counter(source for node in self.nodes for source in node.inputs)
        uses.update(port.node for port in self.outputs)
        return uses

    def rewritten(self, rule: Callable[[Node, Node], Node | None]) -> Graph:
        """A graph in which `rule(node, original)` replaces each node, where it returns one.

        `node` is `original` over inputs that are already rewritten.
        """
        done: dict[Node, Node] = {}
        for original in self.nodes:
            inputs = tuple(map(done.__getitem__, original.inputs))
            node = original if inputs == original.inputs else original.with_inputs(inputs)
            replacement = rule(node, original)
            done[original] = node if replacement is None else stand_in(replacement, node)
        if all(map(operator.is_, done, done.values())):
            return self
        return Graph(
            [port._replace(node=done.get(port.node, port.node)) for port in self.inputs],
            [port._replace(node=done[port.node]) for port in self.outputs],
        )

    def run(self, inputs: dict[str, Array], keep: Container[Node] = ()) -> dict[Node, Array]:
        """Evaluate with numpy. Gives the outputs and the nodes in `keep`."""
        values: dict[Node, Array] = {
            port.node: np.asarray(inputs[port.name], NUMPY_TYPES[port.node.kind])
            for port in self.inputs
        }
        remaining = Counter(self.uses)
        for node in self.nodes:
            if node not in values:
                with np.errstate(all="ignore"):
                    value = node.op.evaluate([values[source] for source in node.inputs])
                    values[node] = np.asarray(value, NUMPY_TYPES[node.kind])
            for source in node.inputs:
                remaining[source] -= 1
                if not remaining[source] and source not in keep:
                    del values[source]
        return values


def stand_in(replacement: Node, node: Node) -> Node:
    """Give the nodes made to replace `node` its layer, and the last of them its tensor."""
    assert replacement.type == node.type, f"{replacement} can't replace {node}"
    made = unclaimed([replacement])
    for part in made:
        part.layer = node.layer
        part.precise |= node.precise
    if made:
        replacement.tensor, replacement.axes = node.tensor, node.axes
    return replacement
