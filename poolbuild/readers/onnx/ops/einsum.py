"""Einsum, as transposes and matrix products."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, count, depends_on_data, mismatch
from poolbuild.readers.common.data_sizes import broadcastable
from poolbuild.readers.onnx.registry import Call, reads

_TERM = r"[A-Za-z]*(\.\.\.[A-Za-z]*)?"
# They stand for the axes of an ellipsis, which line up at the end as in broadcasting.
_ELLIPSIS_LABELS = "0123456789!#$%&*"


class _Operand(NamedTuple):
    """A tensor, and the equation's letter for each of its axes."""

    node: Node
    labels: str

    def sizes(self, labels: str) -> Shape:
        return tuple(self.node.shape[self.labels.index(label)] for label in labels)

    def ordered(self, labels: str) -> Node:
        return compose.transpose(self.node, map(self.labels.index, labels))

    def diagonal(self) -> _Operand:
        """With one axis for each letter."""
        twice = next((label for label in self.labels if self.labels.count(label) > 1), None)
        if twice is None:
            return self
        pair = self.labels.index(twice), self.labels.rindex(twice)
        others = [axis for axis in range(self.node.rank) if axis not in pair]
        x = compose.transpose(self.node, [*others, *pair])
        size = x.shape[-1]
        if x.shape[-2] != size:
            raise mismatch(f"a tensor of {list(self.node.shape)} has no diagonal along {twice!r}")
        cells = compose.reshape(x, (*x.shape[:-2], size * size))
        taken = compose.take(cells, compose.arange(size) * (size + 1), len(others))
        return _Operand(taken, "".join(self.labels[axis] for axis in others) + twice).diagonal()

    def without(self, labels: str) -> _Operand:
        """Their axes have the size 1."""
        kept = "".join(label for label in self.labels if label not in labels)
        return _Operand(compose.reshape(self.node, self.sizes(kept)), kept)

    def keeping(self, wanted: Container[str]) -> _Operand:
        """Summed over its other axes."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        kept = "".join(label for label in self.labels if label in wanted)
        return _Operand(compose.reduce("sum", self.node, axes, keep=False), kept)


@reads("Einsum", since=12)
def einsum(call: Call, *inputs: Node, equation: str) -> Node:
    (result, *others), output = _parsed(equation.replace(" ", ""), inputs)
    for index, other in enumerate(others):
        later = output + "".join(operand.labels for operand in others[index + 1 :])
        a, b = result.keeping(later + other.labels), other.keeping(later + result.labels)
        result = _product(call, a, b, later)
    return result.keeping(output).ordered(output)


def _parsed(equation: str, inputs: Sequence[Node]) -> tuple[list[_Operand], str]:
    left, arrow, output = equation.partition("->")
    terms = left.split(",")
    unsuited = mismatch(f"the equation {equation[:80]!r} doesn't suit its inputs")
    if len(terms) != len(inputs) or not all(re.fullmatch(_TERM, t) for t in (*terms, output)):
        raise unsuited
    operands, widest = [], ""
    for x, term in zip(inputs, terms, strict=True):
        spread = _ELLIPSIS_LABELS[: max(x.rank - len(term) + 3, 0) * ("..." in term)][::-1]
        widest, labels = max(widest, spread, key=len), term.replace("...", spread)
        if len(labels) != x.rank:
            raise unsuited
        operands.append(_Operand(x, labels).diagonal())
    if not arrow:
        output = "..." + "".join(sorted(c for c in set(left) if c.isalpha() and left.count(c) == 1))
    output = output.replace("...", widest)
    if len(set(output)) != len(output) or not set(output) <= set(left + widest):
        raise unsuited
    return operands, output


def _product(call: Call, a: _Operand, b: _Operand, wanted: str) -> _Operand:
    """Summed over the axes that both have and that aren't wanted."""
    batch = "".join(c for c in a.labels if c in b.labels and c in wanted)
    inner = "".join(c for c in a.labels if c in b.labels and c not in wanted)
    rows = "".join(c for c in a.labels if c not in b.labels)
    columns = "".join(c for c in b.labels if c not in a.labels)
    labels = batch + rows + columns
    shared = a.sizes(batch + inner), b.sizes(batch + inner)
    if shared[0] != shared[1] and any(map(depends_on_data, shared)):
        order = rows + columns + batch + inner
        x, y = broadcastable(call, _spread(a, order), _spread(b, order))
        a, b = _Operand(x, order).without(columns), _Operand(y, order).without(rows)
    if a.node.kind != "float" or not inner or a.sizes(batch + inner) != b.sizes(batch + inner):
        every = labels + inner
        return _Operand(_spread(a, every) * _spread(b, every), every).keeping(labels)
    left, right = _grouped(a, batch, rows, inner), _grouped(b, batch, inner, columns)
    product = apply(ops.MatMul(), left, right)
    return _Operand(compose.reshape(product, a.sizes(batch + rows) + b.sizes(columns)), labels)


def _grouped(x: _Operand, *groups: str) -> Node:
    return compose.reshape(x.ordered("".join(groups)), (count(x.sizes(g)) for g in groups))


def _spread(x: _Operand, labels: str) -> Node:
    """With an axis of size 1 for each label that it lacks."""
    return _grouped(x, *(label if label in x.labels else "" for label in labels))
