"""Limits of Core ML's ops that hold in both formats."""

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import smallest

MAX_RANK = 5


def is_native_pad(node: Node, op: ops.Pad) -> bool:
    """Reflection and replication reach only the last two axes, and no further than their size."""
    if op.mode == "constant":
        return True
    sizes = node.inputs[0].shape
    return (
        op.mode != "wrap"
        and node.rank >= 3
        and all(
            a >= node.rank - 2 and max(op.fixed_pairs[a]) < smallest(sizes[a])
            for a in op.padded_axes
        )
    )
