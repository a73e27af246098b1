"""Joining neighbouring ops, for the targets that have one op for both."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, broadcast, is_flexible

_NORMS = (ops.Standardize, ops.RmsNorm)


def fuse_norm_parameters(graph: Graph) -> Graph:
    """A node that the target can't hold is taken apart again by lowering.

    Before: y = standardize(x) * gamma + beta
    After:  y = layer_norm(x, gamma, beta)
    """

    def rule(node: Node, original: Node) -> Node | None:
        if node.op.name not in ("add", "mul"):
            return None
        position = int(node.inputs[0].is_constant)
        normed, other = node.inputs[position], node.inputs[1 - position]
        norm = normed.op.norm if isinstance(normed.op, ops.LayerNorm) else normed.op
        if not isinstance(norm, _NORMS) or graph.uses[original.inputs[position]] > 1:
            return None
        parameter = _along(other, normed.shape, norm.axes)
        if not parameter or normed.origin.precise != node.origin.precise:
            return None
        x, *given = normed.inputs
        scale, shift = given or (compose.expand(x.operand(n), parameter.shape) for n in (1, 0))
        if node.op.name == "mul":
            scale, shift = scale * parameter, shift * parameter
        else:
            shift = shift + parameter
        return apply(ops.LayerNorm(norm), x, scale, shift)

    return graph.rewritten(rule) if any(isinstance(x.op, _NORMS) for x in graph.nodes) else graph


def _along(value: Node, shape: Shape, axes: tuple[int, ...]) -> Node | None:
    """A constant with the sizes of just these axes, if it varies along no other."""
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    if not value.is_constant or is_flexible(wanted) or broadcast(value.shape, wanted) != wanted:
        return None
    if not np.isfinite(value.value).all():
        return None
    return compose.reshape(compose.expand(value, wanted), (shape[axis] for axis in axes))


def fuse_transposed_products(graph: Graph) -> Graph:
    """This saves a decoder from copying its whole cache of keys at every step.

    Before: y = matmul(a, transpose(b))
    After:  y = matmul(a, b, is_second_transposed=True)
    """

    def rule(node: Node, original: Node) -> Node | None:
        if node.op != ops.MatMul() or graph.uses[original.inputs[1]] > 1:
            return None
        a, b = node.inputs
        if not isinstance(b.op, ops.Transpose) or b.op.perm[-2] != b.rank - 1:
            return None
        return apply(ops.MatMul(is_second_transposed=True), a, compose.swap_last_axes(b))

    return graph.rewritten(rule) if any(x.op.name == "matmul" for x in graph.nodes) else graph
