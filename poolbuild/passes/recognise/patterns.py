"""Patterns, written as the expressions that they match.

    x = named("x")
    match(x * call("sigmoid", x), node)    # {"x": the node that is gated}, or None

A sum or a product matches its terms in any order and with any brackets. A plain number matches a
constant with that value, and `a | b` matches either pattern.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.functions import BINARY

Captures: TypeAlias = dict[str, Node]

_NUMBER_TOLERANCE = 2e-5


class Pattern:
    """Describes an expression to look for. Arithmetic on patterns builds larger ones."""

    def matches(self, node: Node, found: Captures) -> Iterator[Captures]:
        """Each way in which the node fits, given what earlier parts of the pattern captured."""
        raise NotImplementedError

    def __add__(self, other: Pattern | float) -> Pattern:
        return call("add", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return call("sub", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return call("mul", self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return call("div", self, other)

    def __rtruediv__(self, other: float) -> Pattern:
        return call("div", other, self)

    def __pow__(self, other: Pattern | float) -> Pattern:
        return call("pow", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)


class _Test(Pattern):
    """Matches any node that passes a test."""

    def __init__(self, holds: Callable[[Node], bool]) -> None:
        self.holds = holds

    def matches(self, node: Node, found: Captures) -> Iterator[Captures]:
        if self.holds(node):
            yield found


class _Named(Pattern):
    """Gives a node a name, which must stand for the same node throughout a match."""

    def __init__(self, name: str, inner: Pattern) -> None:
        self.name = name
        self.inner = inner

    def matches(self, node: Node, found: Captures) -> Iterator[Captures]:
        if self.name not in found:
            yield from self.inner.matches(node, found | {self.name: node})
        elif found[self.name] is node:
            yield found


class _Either(Pattern):
    """Matches what any of its alternatives matches."""

    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices

    def matches(self, node: Node, found: Captures) -> Iterator[Captures]:
        for choice in self.choices:
            yield from choice.matches(node, found)


class _Call(Pattern):
    """Matches an op whose inputs match other patterns."""

    def __init__(self, op_name: str, operands: Sequence[Pattern]) -> None:
        self.op_name = op_name
        self.operands = tuple(operands)

    def matches(self, node: Node, found: Captures) -> Iterator[Captures]:
        if node.op.name == self.op_name:
            for operands in self._arrangements:
                if len(operands) == len(node.inputs):
                    yield from _all_match(operands, node.inputs, found)

    @functools.cached_property
    def _arrangements(self) -> list[tuple[Pattern, ...]]:
        """For a sum or a product, each way to share its terms between the two inputs of one op."""
        if not _commutes(self.op_name):
            return [self.operands]
        arrangements: list[tuple[Pattern, ...]] = []
        for sides in itertools.product((0, 1), repeat=len(self.operands)):
            pairs = list(zip(self.operands, sides, strict=True))
            halves = [[term for term, side in pairs if side == wanted] for wanted in (0, 1)]
            if all(halves):
                grouped = (_Call(self.op_name, h) if len(h) > 1 else h[0] for h in halves)
                arrangements.append(tuple(grouped))
        return arrangements


def _all_match(
    patterns: Sequence[Pattern], nodes: Sequence[Node], found: Captures
) -> Iterator[Captures]:
    if not patterns:
        yield found
        return
    for so_far in patterns[0].matches(nodes[0], found):
        yield from _all_match(patterns[1:], nodes[1:], so_far)


def is_number(node: Node) -> bool:
    return node.is_constant and node.kind == "float" and node.weights.array.size == 1


def _stands_for(found: float, value: float) -> bool:
    """Exporters cut constants such as the square root of 2 short, or round them to fp16."""
    if value * 2 % 1 == 0:
        return found == value
    return math.isclose(found, value, rel_tol=_NUMBER_TOLERANCE) or found == float(
        np.float16(value)
    )


def number(value: float | None = None) -> Pattern:
    """A float constant with one element: any, or one that is close to `value`."""

    def holds(node: Node) -> bool:
        return is_number(node) and (value is None or _stands_for(node.value.item(), value))

    return _Test(holds)


def named(name: str, inner: Pattern | None = None) -> Pattern:
    """Captures the node. Wherever the name comes again, it must be that same node."""
    return _Named(name, inner or _Test(lambda node: True))


def _commutes(op_name: str) -> bool:
    return op_name in BINARY and "commutes" in BINARY[op_name].traits


def call(op_name: str, *operands: Pattern | float) -> Pattern:
    """A node whose op has this name, over inputs that match the operands."""
    terms: list[Pattern] = []
    for operand in operands:
        if isinstance(operand, _Call) and operand.op_name == op_name and _commutes(op_name):
            terms += operand.operands
        else:
            terms.append(operand if isinstance(operand, Pattern) else number(operand))
    return _Call(op_name, terms)


def match(pattern: Pattern, node: Node) -> Captures | None:
    return next(pattern.matches(node, {}), None)


class Rule(NamedTuple):
    """What to put in place of a pattern. `build` takes its captures, and may decline with None."""

    # Rules are tried only on graphs that have this op, which few have.
    needs: str
    pattern: Pattern
    build: Callable[..., Node | None]
