"""MNN's attention that keeps its own cache.

Only the LLM engine gives it the record of that cache. Under a plain `Module` it forgets earlier
calls without an error, so no graph but that of `network.py` may hold it.
"""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.base import Types
from poolbuild.ir.tensors import TensorType
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder
from poolbuild.writers.mnn.emitters.table import OPS
from poolbuild.writers.names import wish_of


class CachedAttention(ops.Op):
    """Inputs: the new queries, keys and values as [1, tokens, heads, width], and the engine's mask.

    Gives [1, tokens, heads x width]. It scales by one over the root of the width.
    """

    value_inputs = slice(2, 3)

    # Its number, which also keeps two that have the same inputs from being merged.
    number: int
    # Where the engine gives two masks, 0 for the whole text and 1 for the window.
    mask: int | None

    def infer(self, inputs: Types) -> TensorType:
        batch, length, heads, width = inputs[0].shape
        return TensorType((batch, length, heads * width))


@OPS.emits(CachedAttention)
def cached_attention(out: MnnBuilder, node: Node, op: CachedAttention) -> None:
    *tensors, masks = node.inputs
    mask = out.tensors[masks]
    if op.mask is not None:
        choice = mask, out.scalar(op.mask, "int"), out.scalar(0, "int")
        mask = out.add("GatherV2", None, choice, wish_of(masks))
    out.emit(node, "Attention", schema.AttentionParam(kv_cache=True), *tensors, mask)
