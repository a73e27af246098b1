"""What one run of a graph costs."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, count, depends_on_data, fixed, largest

# So many products, or reading so many weights, take about as long as computing one element.
_PRODUCTS, _WEIGHTS = 256, 4
# And a step, whatever its size, as long as this many.
_STEP = 1 << 13

_works: WeakKeyDictionary[Graph, int] = WeakKeyDictionary()


def element_counts(graph: Graph) -> list[Size]:
    """How many elements each step gives, where that doesn't depend on the data."""
    counts = [count(node.shape) for node in graph.nodes if node.inputs]
    return [each for each in counts if not depends_on_data([each])] if graph.counts else counts


def work_of(graph: Graph) -> int:
    """In elements computed, for a graph of fixed sizes."""
    if graph not in _works:
        weights = sum(largest(count(node.shape)) for node in graph.nodes if node.is_constant)
        steps = sum(fixed(elements) + _STEP for elements in element_counts(graph))
        _works[graph] = steps + weights // _WEIGHTS + sum(map(_products, graph.nodes)) // _PRODUCTS
    return _works[graph]


def matrix_products(graph: Graph) -> int:
    """How many pairs of numbers its matrices multiply."""
    return sum(_products(node) for node in graph.nodes if not isinstance(node.op, ops.Conv))


def _products(node: Node) -> int:
    if depends_on_data(node.shape) or not isinstance(node.op, ops.Conv | ops.Linear | ops.MatMul):
        return 0
    x, weights = node.inputs[:2]
    terms = count(weights.shape[1:]) if isinstance(node.op, ops.Conv) else x.shape[-1]
    return largest(count(node.shape)) * largest(terms)
