"""Computing flexible sizes at run time, from the shapes of tensors.

Before: y = slice(x, stops=Sizes[height // 2, 3])
After:  y = slice(x, stops=concat(size_of(input, axis 2) // 2, [3]))
"""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import causes, compose, ops
from poolbuild.ir.blocks import main_block
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import BETWEEN_LAYERS, Node, Origin, apply, constant
from poolbuild.ir.reals import Real
from poolbuild.ir.sizes import Shape, Symbol, Symbolic, replaced, smallest
from poolbuild.ir.sizes.polynomials import Atom, Lookup, Polynomial, PositivePart, Quotient
from poolbuild.ir.tensors import KINDS, Array, DType


def with_run_time_sizes(graph: Graph) -> Graph:
    """Replace every `Sizes` node, and every reshape that a constant shape can't say."""
    meter = _Meter(graph)
    # A tensor inside a branch or a loop can't be measured from outside.
    always_there = set(main_block(graph).nodes)
    counted: dict[Node, list[Symbol]] = {}
    for symbol, node in graph.counts.items():
        counted.setdefault(node, []).append(symbol)

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        node = measured(original.with_inputs(inputs))
        if original in always_there:
            meter.notice(node)
        meter.counts |= dict.fromkeys(counted.get(original, ()), node)
        return node

    def measured(node: Node) -> Node:
        if isinstance(node.op, ops.Sizes):
            return meter.tensor(node.op.array, node.dtype)
        if isinstance(node.op, ops.Reshape) and (shape := _run_time_shape(node)):
            inputs = (*node.inputs, meter.tensor(np.fromiter(shape, object), "int64"))
            return Node(ops.DynamicReshape(node.shape), inputs, node.type, node.origin)
        return node

    # From here on, whatever needs a count has it among its inputs.
    done = graph.rebuilt(build)
    return Graph(done.inputs, done.outputs)


def _run_time_shape(reshape: Node) -> Shape | None:
    """A constant shape can leave one size open, as -1. More than one needs a run-time shape."""
    shape, (x,) = reshape.shape, reshape.inputs
    open_axes = [axis for axis, size in enumerate(shape) if isinstance(size, Symbolic)]
    if len(open_axes) < 2:
        return None
    if sum(smallest(shape[axis]) == 0 for axis in open_axes) > 1:
        return shape
    # The -1 saves computing a size that is new. Beside a size of 0, it could stand for anything.
    inferred = max(open_axes, key=lambda a: (smallest(shape[a]) == 0, shape[a] not in x.shape, a))
    return replaced(shape, inferred, -1)


class _Axis(NamedTuple):
    """An axis of a tensor, from which a size can be read at run time."""

    node: Node
    axis: int


class _Meter:
    """Makes the nodes that compute sizes, each as a vector of one integer, and each only once."""

    def __init__(self, graph: Graph) -> None:
        self._made: dict[object, Node] = {}
        self.counts: dict[Atom, Node] = {}
        self._of_inputs = {
            size: _Axis(port.node, axis)
            for port in reversed(graph.inputs)
            for axis, size in enumerate(port.node.shape)
            if isinstance(size, Symbolic)
        }
        self._latest: dict[Symbolic, _Axis] = {}
        # For each symbol or list, the size of an input's axis that it can be solved from.
        self._solved_from: dict[Atom, Symbolic] = {}
        for _ in self._of_inputs:
            for size in self._of_inputs:
                unknown = [a for a in size.polynomial.atoms if a not in self._solved_from]
                if len(unknown) == 1:
                    self._solved_from[unknown[0]] = size

    def notice(self, node: Node) -> None:
        """Reading the size of the latest tensor that has it keeps no earlier one in memory."""
        for axis, size in enumerate(node.shape):
            if isinstance(size, Symbolic) and node.kind == "float":
                self._latest[size] = _Axis(node, axis)

    def tensor(self, elements: Array, dtype: DType) -> Node:
        key = dtype, elements.shape, tuple(elements.flat)
        if key not in self._made:
            # Not every target can join or reshape booleans.
            held: DType = "int64" if dtype == "bool" else dtype
            vector = compose.concat([self._element(each, held) for each in elements.flat], 0)
            self._keep(key, compose.cast(compose.reshape(vector, elements.shape), dtype))
        return self._made[key]

    def _keep(self, key: object, node: Node) -> None:
        self._made[key] = claimed(node, Origin(BETWEEN_LAYERS, precise=causes.COUNT))

    def _element(self, element: Any, dtype: DType) -> Node:
        if not isinstance(element, Real | Symbolic):
            return constant(np.array([element], dtype))
        if element not in self._made:
            if isinstance(element, Real):
                dtypes = ("int64" if KINDS[each] == "int" else each for each in element.dtypes)
                operands = map(self._element, element.operands, dtypes)
                self._keep(element, apply(element.op, *operands))
            else:
                self._keep(element, self._size(element))
        return compose.cast(self._made[element], dtype)

    def _size(self, size: Symbolic) -> Node:
        if place := self._of_inputs.get(size) or self._latest.get(size):
            return apply(ops.SizeOf(place.axis), place.node)
        terms = []
        for product, coefficient in size.polynomial.terms.items():
            if product:
                term = functools.reduce(operator.mul, map(self._atom, product))
                terms.append(term if coefficient == 1 else term * coefficient)
        total: Node = functools.reduce(operator.add, terms)
        return total + size.polynomial.constant if size.polynomial.constant else total

    def _polynomial(self, polynomial: Polynomial) -> Node:
        value = Symbolic(polynomial) if polynomial.symbols else polynomial.constant
        return self._element(value, "int64")

    def _atom(self, atom: Atom) -> Node:
        if atom not in self._made:
            self._keep(
                atom, self._solved(atom) if atom in self._solved_from else self._applied(atom)
            )
        return self._made[atom]

    def _solved(self, atom: Atom) -> Node:
        size = self._solved_from[atom]
        value, rest = self._element(size, "int64"), size.polynomial.without((atom,))
        value = value - self._polynomial(rest) if rest.terms else value
        factor = size.polynomial.terms[atom,]
        return value if factor == 1 else value // factor

    def _applied(self, atom: Atom) -> Node:
        operands = [self._polynomial(operand) for operand in atom.operands]
        if atom in self.counts:
            return compose.reshape(self.counts[atom], (1,))
        if isinstance(atom, Quotient):
            return operands[0] // operands[1]
        if isinstance(atom, PositivePart):
            return compose.binary("max", operands[0], 0)
        if isinstance(atom, Lookup):
            return compose.take(constant(atom.table), operands[0], 0)
        raise UnsupportedError(
            f"the size {atom!r} can't be worked out from the inputs' shapes at run time",
            "give each axis a range of its own in sizes, or one fixed size",
        )
