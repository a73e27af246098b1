"""Finding layer, instance and RMS norms by what they compute, however they are written.

Before: m = sum(x) / n;  r = 1 / sqrt(sum(x * x) / n - m * m + eps)
        y = x * r * g + (b - m * r * g)
After:  y = standardize(x) * g + b

There are too many spellings to list. Instead, each node near a square root is worked out as a
polynomial in four terms: a tensor x, its mean, the mean of its squares, and one over that root.
A node is a norm if its polynomial is a norm's.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, claimed, walk
from poolbuild.ir.nodes import Node, apply, constant_power
from poolbuild.ir.sizes import Shape, Size, count
from poolbuild.ir.tensors import Array

# The longest spellings, such as Flax's, have about ten steps on each side of the root.
_MOST_STEPS = 16
_LARGEST_PARAMETER = 1 << 20


class _Term(NamedTuple):
    """The powers in one product."""

    x: int = 0
    mean: int = 0
    mean_square: int = 0
    inverse_root: int = 0


_Polynomial: TypeAlias = dict[_Term, Array]
_ONE, _X, _MEAN, _MEAN_SQUARE = _Term(), _Term(x=1), _Term(mean=1), _Term(mean_square=1)
_MEAN_SQUARED = _Term(mean=2)
_X_OVER_ROOT, _MEAN_OVER_ROOT = _Term(x=1, inverse_root=1), _Term(mean=1, inverse_root=1)


class _Norm(NamedTuple):
    """op(x) * scale + shift"""

    op: ops.Standardize | ops.RmsNorm
    x: Node
    scale: Array
    shift: Array


def steps_of_norms(graph: Graph) -> set[Node]:
    """The nodes that are only there to compute a norm."""
    norms = _norms_in(graph)
    needed: set[Node] = {port.node for port in graph.outputs}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update([norms[node].x] if node in norms else node.inputs)
    return set(graph.nodes) - needed


def _norms_in(graph: Graph) -> dict[Node, _Norm]:
    """By the node that gives each one's result."""
    norms: dict[Node, _Norm] = {}
    for root in filter(_root_power, graph.nodes):
        if algebra := _algebra_of(root):
            norms |= algebra.norms_after(root, graph.users)
    return norms


def recognise_norms(graph: Graph) -> Graph:
    norms = _norms_in(graph)
    copies: dict[Node, Node] = {}

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        copies[original] = original.with_inputs(inputs)
        if norm := norms.get(original):
            steps = walk([original], stop=lambda step: step is norm.x)
            origin = original.origin._replace(precise=max(step.origin.precise for step in steps))
            copies[original] = claimed(_applied(norm, copies[norm.x]), origin)
        return copies[original]

    return graph.rebuilt(build) if norms else graph


def _applied(norm: _Norm, x: Node) -> Node:
    result = apply(norm.op, x)
    result = result if np.allclose(norm.scale, 1, 1e-7, 0) else result * norm.scale
    return result + norm.shift if norm.shift.any() else result


def _root_power(node: Node) -> float | None:
    """0.5 for a square root, and -0.5 for its inverse."""
    power = constant_power(node)
    return power if power in (0.5, -0.5) else None


def _algebra_of(root: Node) -> _Algebra | None:
    """Tries each tensor that is summed under the root as x. A centred norm is preferred."""
    sums = [node for node in _steps_before(root) if isinstance(node.op, ops.Reduce)]
    uncentred = None
    for total in sums:
        assert isinstance(total.op, ops.Reduce)
        for x in _steps_before(total):
            if x.shape == total.inputs[0].shape != total.shape and not x.is_known:
                algebra = _Algebra(x, total.op.axes)
                if not algebra.take_root(root):
                    continue
                if isinstance(algebra.op, ops.Standardize):
                    return algebra
                uncentred = uncentred or algebra
    return uncentred


def _steps_before(last: Node) -> list[Node]:
    """The nearest nodes that feed `last` through arithmetic and reshapes alone."""
    steps = list(last.inputs[:1])
    for node in steps:
        if len(steps) < _MOST_STEPS and isinstance(
            node.op, ops.Elementwise | ops.Reshape | ops.Tile
        ):
            steps += [x for x in dict.fromkeys(node.inputs) if x not in steps and not x.is_known]
    return steps


class _Algebra:
    """Gives nodes as polynomials, for one choice of x and of the axes that it is averaged over."""

    def __init__(self, x: Node, axes: tuple[int, ...]) -> None:
        self.x, self.axes = x, axes
        self.op: ops.Standardize | ops.RmsNorm | None = None
        self._mean_shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        self._known: dict[Node, _Polynomial | None] = {x: {_X: np.array(1.0)}}

    def take_root(self, root: Node) -> bool:
        """Whether it is the root of a variance or a mean square, plus an epsilon."""
        under = dict(self._of(root.inputs[0]) or {})
        if not _has_plain_numbers(under):
            return False
        epsilon = float(under.pop(_ONE, np.array(0)).item())
        if not _is_spread(under) or epsilon < 0:
            return False
        factor, power = under[_MEAN_SQUARE].item(), _root_power(root) or 0
        kind = ops.Standardize if _MEAN_SQUARED in under else ops.RmsNorm
        self.op = kind(self.axes, epsilon / factor)
        self._known[root] = {_Term(inverse_root=round(-2 * power)): np.array(factor**power)}
        return True

    def norms_after(self, root: Node, users: Mapping[Node, list[Node]]) -> dict[Node, _Norm]:
        """The first nodes after the root that are a whole norm."""
        assert self.op
        norms, steps = {}, [root]
        for node in steps:
            terms = dict(self._of(node) or {})
            shift, scale = terms.pop(_ONE, np.array(0.0)), terms.pop(_X_OVER_ROOT, None)
            centring = terms.pop(_MEAN_OVER_ROOT, np.array(0.0))
            if scale is not None and not terms and node.shape == self.x.shape:
                wanted = -scale if isinstance(self.op, ops.Standardize) else 0
                if _is_close(centring, wanted):
                    norms[node] = _Norm(self.op, self.x, scale, shift)
                    continue
            if self._of(node) and len(steps) < _MOST_STEPS:
                steps += [user for user in dict.fromkeys(users[node]) if user not in steps]
        return norms

    def _of(self, node: Node, depth: int = 0) -> _Polynomial | None:
        if node not in self._known:
            if node.is_constant:
                is_usable = node.kind == "float" and node.weights.array.size <= _LARGEST_PARAMETER
                is_usable = is_usable and bool(np.isfinite(node.value).all())
                return {_ONE: node.value.astype(np.float64)} if is_usable else None
            if depth > _MOST_STEPS or not isinstance(node.op, _ALGEBRAIC) or node.kind != "float":
                return None
            operands = [self._of(source, depth + 1) for source in node.inputs]
            known = [operand for operand in operands if operand]
            result = self._result(node, known) if len(known) == len(operands) else None
            self._known[node] = result if result and self._lines_up(node, result) else None
        return self._known[node]

    def _lines_up(self, node: Node, result: _Polynomial) -> bool:
        """A mean may lose its axes of size 1, but must get them back before it meets x again."""
        sources = (source for source in node.inputs if not source.is_constant)
        if isinstance(node.op, ops.Reshape) or any(map(self._is_squeezed, sources)):
            is_statistic = _has_plain_numbers(result) and not any(term.x for term in result)
            return is_statistic and _without_ones(node.shape) == _without_ones(self._mean_shape)
        return node.rank <= self.x.rank

    def _is_squeezed(self, node: Node) -> bool:
        padded = (1,) * (self.x.rank - node.rank) + node.shape
        return padded != self._mean_shape and count(padded) == count(self._mean_shape)

    def _result(self, node: Node, operands: list[_Polynomial]) -> _Polynomial | None:
        op, first, last = node.op, operands[0], operands[-1]
        if isinstance(op, ops.Reduce):
            return self._reduced(op, first) if node.inputs[0].shape == self.x.shape else None
        if isinstance(op, ops.Reshape):
            return first
        if isinstance(op, ops.Tile):
            pairs = zip(node.inputs[0].shape, op.repeats, strict=True)
            return first if all(1 in pair for pair in pairs) else None
        if op.name in ("relu", "abs", "max"):
            # These guard a variance against rounding below zero.
            guarded = [each for each in operands if set(each) != {_ONE} or each[_ONE].any()]
            return guarded[0] if len(guarded) == 1 and _is_spread(guarded[0]) else None
        if constant_power(node) == 2:
            return _product(first, first)
        if constant_power(node) == -1:
            return _inverse(first)
        if op.name == "div":
            return (inverse := _inverse(last)) and _product(first, inverse)
        if op.name == "mul":
            return _product(first, last)
        if op.name == "neg":
            return _negated(first)
        if op.name in ("add", "sub"):
            return _sum([*first.items(), *(last if op.name == "add" else _negated(last)).items()])
        return None

    def _reduced(self, op: ops.Reduce, operand: _Polynomial) -> _Polynomial | None:
        cells = 1 if op.function == "mean" else count(self.x.shape[axis] for axis in self.axes)
        is_linear = op.function in ("mean", "sum") and op.axes == self.axes
        if not is_linear or not isinstance(cells, int) or not _has_plain_numbers(operand):
            return None
        if any(term.x > 2 for term in operand):
            return None
        return _sum(
            (_times(term._replace(x=0), (_ONE, _MEAN, _MEAN_SQUARE)[term.x]), factor * cells)
            for term, factor in operand.items()
        )


_ALGEBRAIC = (ops.Binary, ops.Unary, ops.Reduce, ops.Reshape, ops.Tile)


def _is_spread(polynomial: _Polynomial) -> bool:
    """Whether it is a positive multiple of the variance, or of the mean square."""
    if not _has_plain_numbers(polynomial) or not polynomial.get(_MEAN_SQUARE, np.array(0)) > 0:
        return False
    if set(polynomial) == {_MEAN_SQUARE, _MEAN_SQUARED}:
        return _is_close(polynomial[_MEAN_SQUARED], -polynomial[_MEAN_SQUARE])
    return len(polynomial) == 1


def _has_plain_numbers(polynomial: _Polynomial) -> bool:
    return all(factor.size == 1 for factor in polynomial.values())


def _is_close(a: Array, b: Array | float) -> bool:
    """As close as two ways of rounding 1 / n to single precision."""
    return bool(np.allclose(a, b, rtol=1e-6, atol=0))


def _without_ones(shape: Shape) -> list[Size]:
    return [size for size in shape if size != 1]


def _times(a: _Term, b: _Term) -> _Term:
    return _Term(*map(operator.add, a, b))


def _sum(terms: Iterable[tuple[_Term, Array]]) -> _Polynomial:
    total: _Polynomial = {}
    for term, factor in terms:
        total[term] = np.asarray(total.get(term, 0) + factor)
    return total


def _product(a: _Polynomial, b: _Polynomial) -> _Polynomial | None:
    # A norm has few terms, and a chain of products would have ever more.
    if len(a) * len(b) > _MOST_STEPS:
        return None
    return _sum((_times(s, t), f * g) for s, f in a.items() for t, g in b.items())


def _negated(polynomial: _Polynomial) -> _Polynomial:
    return {term: -factor for term, factor in polynomial.items()}


def _inverse(polynomial: _Polynomial) -> _Polynomial | None:
    (term, factor), *others = polynomial.items()
    if others or term._replace(inverse_root=0) != _ONE or not factor.all():
        return None
    return {_Term(inverse_root=-term.inverse_root): 1 / factor}
