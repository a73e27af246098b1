"""The convolution that onert, and LiteRT without XNNPACK, take for one dot product.

They do so if the kernel is as large as the input and nothing is padded before it. Padding after it
gives more results, which are then never computed.

Before: y = conv(x[2, 2], kernel[2, 2], SAME)
After:  y = conv(pad(x), kernel[2, 2], VALID)
"""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import largest, smallest


def padded_first(node: Node, op: ops.Conv) -> Node | None:
    if not any(w.is_padded for w in op.windows):
        return None
    may_cover = (
        smallest(w.pad_begin) == 0 and smallest(w.size) <= w.kernel <= largest(w.size)
        for w in op.windows
    )
    if not all(may_cover):
        return None
    from poolbuild.passes.lower.rewrites.convolution import with_explicit_padding

    return with_explicit_padding(node, op)
