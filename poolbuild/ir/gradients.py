"""How much a result changes with each tensor before it, through the ops that transformers have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import in_double
from poolbuild.ir.tensors import Array

_NUDGE = 2.0**-12


def gradients(
    graph: Graph, values: Mapping[Node, Array], result: Node, direction: Array
) -> Iterator[tuple[Node, Array]]:
    """Of `sum(result * direction)`, from the last step back. They end at an op that has no rule."""
    pending = {result: direction}
    for node in reversed(graph.nodes):
        if (gradient := pending.pop(node, None)) is None:
            continue
        yield node, gradient
        inputs = [x.value if x.is_constant else values[x] for x in node.inputs]
        inputs = [x.astype(float) if x.dtype.kind == "f" else x for x in inputs]
        for at, x in enumerate(node.inputs):
            if x.kind == "float" and x.inputs:
                with np.errstate(all="ignore"):
                    part = _through(node, inputs, at, gradient)
                if part is not None:
                    pending[x] = pending.get(x, 0) + _summed_to(inputs[at].shape, part)


def _through(node: Node, inputs: Sequence[Array], at: int, gradient: Array) -> Array | None:
    op, x = node.op, inputs[at]

    def given(value: Array) -> Array:
        return in_double(node, [*inputs[:at], value, *inputs[at + 1 :]])

    if isinstance(op, ops.Linear):
        return np.asarray(gradient @ inputs[1])
    if isinstance(op, ops.MatMul):
        other = inputs[1 - at].swapaxes(-1, -2)
        return np.asarray(other @ gradient if at else gradient @ other)
    if isinstance(op, ops.Attention):
        return _through_attention(op, inputs, at, gradient)
    if isinstance(op, ops.Reshape):
        return gradient.reshape(x.shape)
    if op.moves_data and not isinstance(op, ops.Pad):
        numbered = [np.zeros(each.shape) if each.dtype.kind == "f" else each for each in inputs]
        numbered[at] = np.arange(1.0, x.size + 1).reshape(x.shape)
        sources = in_double(node, numbered).astype(np.int64).reshape(-1)
        return np.bincount(sources, gradient.reshape(-1), x.size + 1)[1:].reshape(x.shape)
    if isinstance(op, ops.Reduce) and op.function in ("sum", "mean"):
        share = gradient.size / x.size if op.function == "mean" else 1
        return np.broadcast_to(gradient * share, x.shape)
    if op.name == "add":
        return gradient
    if op.name == "mul":
        return np.asarray(gradient * inputs[1 - at])
    if isinstance(op, ops.Elementwise):
        slopes = (given(x + _NUDGE) - given(x - _NUDGE)) / (2 * _NUDGE)
        return np.asarray(gradient * np.nan_to_num(slopes, posinf=0, neginf=0))
    if isinstance(op, ops.Standardize | ops.RmsNorm | ops.Softmax):
        # Their Jacobians are symmetric, so a step along the gradient gives the product.
        step = _NUDGE / (np.abs(gradient).max() or 1)
        return np.asarray((given(x + step * gradient) - given(x - step * gradient)) / (2 * step))
    return None


def _through_attention(
    op: ops.Attention, inputs: Sequence[Array], at: int, gradient: Array
) -> Array | None:
    query, key, value, *mask = inputs
    if at > 2:
        return None
    shares = ops.Softmax(-1).evaluate([query @ key.swapaxes(-1, -2) * op.scale + sum(mask)])
    if at == 2:
        return np.asarray(shares.swapaxes(-1, -2) @ gradient)
    scores = shares * (gradient @ value.swapaxes(-1, -2))
    scores = (scores - shares * scores.sum(-1, keepdims=True)) * op.scale
    return np.asarray(scores.swapaxes(-1, -2) @ query if at else scores @ key)


def _summed_to(shape: tuple[int, ...], gradient: Array) -> Array:
    """Undoes broadcasting."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(at for at, size in enumerate(padded) if size != gradient.shape[at])
    return np.asarray(gradient.sum(axes) if axes else gradient).reshape(shape)
