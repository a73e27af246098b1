"""Large integers for a target that has an int64: each is one node, of the type "long"."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from poolbuild.ir import compose, ops
from poolbuild.ir.intervals import Range
from poolbuild.ir.nodes import Node, apply, constant_of_type
from poolbuild.ir.tensors import Array, DType

# A large integer, as the nodes that together hold it.
Wide: TypeAlias = Sequence[Node]


class Longs:
    """How large integers are held. `Limbs` overrides it all, and needs each result's `bounds`."""

    dtype: DType = "long"
    # How many nodes hold any int64.
    most = 1

    def of_constant(self, values: Array, bounds: Range) -> Wide:
        return [constant_of_type(values, "long")]

    def of_number(self, x: Node, bounds: Range) -> Wide:
        """From floats, or from integers of 32 bits."""
        return [compose.cast(x, "long")]

    def in_full(self, x: Wide) -> Wide:
        return x

    def converted(self, x: Wide, dtype: DType) -> Node:
        """To floats, to booleans, or to its low 32 bits.

        Accelerators lack int64, so a mask is converted where it enters, and moved afterwards.
        """
        node, moves = x[0], []
        while node.op.moves_data and len(node.inputs) == 1 and not isinstance(node.op, ops.Pad):
            moves.append(node.op)
            (node,) = node.inputs
        is_widened = node.op == ops.Cast("long") and node.inputs[0].kind != "float"
        result = compose.cast(node.inputs[0] if is_widened else node, dtype)
        for op in reversed(moves):
            result = apply(op, result)
        return result

    def computed(self, node: Node, operands: Sequence[Wide | Node], bounds: Range) -> Wide | Node:
        """An operand that is a plain node is an index or a condition."""
        result = apply(node.op, *(x if isinstance(x, Node) else x[0] for x in operands))
        return [result] if result.dtype == "long" else result
