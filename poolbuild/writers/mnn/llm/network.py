"""The one graph that MNN's LLM engine runs, for a prompt and for a step alike.

The engine looks each token up in a file of 16-bit floats, which would round the embeddings. So that
file holds the digits of each token's id, and the graph has the table, which its head may share.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, Port, between_layers, walk
from poolbuild.ir.nodes import Node, apply, placeholder
from poolbuild.ir.sizes import Symbol, fixed, size_of
from poolbuild.ir.specialising import specialised
from poolbuild.passes.decoder.functions import LOGITS, DecoderParts, Rewriter, of_the_last_token
from poolbuild.passes.decoder.positions import bias_by_distance, window_of
from poolbuild.passes.simplify.common import merge_common
from poolbuild.passes.simplify.identities import drop_identities
from poolbuild.writers.mnn.llm.attention import CachedAttention

EMBEDDINGS, POSITIONS = "input_ids", "position_ids"
# Both bf16 and fp16 hold every digit.
BASE, DIGITS = 256, 3
# No model scores a token so high, and fp16 still holds it.
_CERTAIN = 6e4


class Network(Rewriter):
    """Raises UnsupportedError for an attention that the engine lacks."""

    def __init__(self, parts: DecoderParts) -> None:
        super().__init__(parts)
        if not (new := parts.prober.inputs.new):
            cause = "it takes one token at a time, and MNN's LLM engine gives it a whole prompt"
            raise UnsupportedError(cause, "export it with an open length, or choose litertlm")
        self._new = new
        # The engine chooses its shape, and only the attentions read it.
        self._engines_mask = placeholder((), name="attention_mask")
        alike = {x.inputs[3:]: x for x in parts.caches}
        self._windows = {mask: self._window(x) for mask, x in alike.items()}
        shorter = sorted(set(self._windows.values()) - {self._prober.inputs.context})
        if len(shorter) > 1:
            raise _lacked(f"sliding windows of both {shorter[0]} and {shorter[1]} tokens")
        # How many tokens the layers with a sliding window see.
        self.window = shorter[0] if shorter else None

    def for_the_engine(self, stop_tokens: Sequence[int]) -> Graph:
        whole, _ = self.graph()
        inputs, (tokens, places, *_) = self._prober.inputs, whole.inputs
        digits = placeholder((self._length, 1, DIGITS), name=EMBEDDINGS)
        positions = placeholder((1, self._length), "int64", POSITIONS)
        within = compose.binary("min", positions, inputs.context - 1)
        given = {
            tokens.node: between_layers(_ids(digits, tokens.node)),
            places.node: between_layers(compose.reshape(within, places.node.shape)),
        }
        logits = of_the_last_token(whole.outputs[0].node, self._new)
        if stop_tokens:
            # The engine would go on beyond the positions that the tables have.
            stopping = np.zeros(fixed(logits.shape[-1]), np.float32)
            stopping[stop_tokens[0]] = _CERTAIN
            last = compose.narrow(positions, 1, self._length - 1, 1)
            is_beyond = compose.cast(
                compose.binary("greater_equal", last, inputs.context), "float32"
            )
            logits = between_layers(logits + is_beyond * compose.floats(stopping))
        taken = [
            Port(EMBEDDINGS, digits),
            Port("attention_mask", self._engines_mask),
            Port(POSITIONS, positions, "int32"),
            # As a scalar, it tells the engine not to speculate, for which it needs all the logits.
            Port("logits_index", placeholder((), "int64", "logits_index"), "int32"),
        ]
        graph = whole.with_ports(taken, [Port(LOGITS, _substituted(logits, given))])
        prompt = size_of(Symbol(self._new.name, 1, inputs.context))
        return merge_common(drop_identities(specialised(graph, {self._new: prompt})))

    def _window(self, attention: Node) -> int:
        if (window := window_of(bias_by_distance(self._prober, attention))) is None:
            raise _lacked("a bias by the distance between two tokens", attention)
        return window

    def _attention(self, node: Node) -> Node:
        assert isinstance(node.op, ops.Attention)
        queries, keys, values = (self._copies[x] for x in self._sources(node))
        _, heads, _, width = queries.shape
        if values.shape[3] != width or values.shape[1] != keys.shape[1]:
            raise _lacked("keys and values of different sizes", node)
        factor = node.op.scale * math.sqrt(fixed(width))
        queries = queries if math.isclose(factor, 1, rel_tol=1e-6) else queries * factor
        by_token = (compose.transpose(x, (0, 2, 1, 3)) for x in (queries, keys, values))
        mask = int(self._windows[node.inputs[3:]] == self.window) if self.window else None
        op = CachedAttention(list(self._parts.caches).index(node), mask)
        mixed = apply(op, *by_token, self._engines_mask)
        return compose.transpose(
            compose.reshape(mixed, (1, self._length, heads, width)), (0, 2, 1, 3)
        )


def _ids(digits: Node, tokens: Node) -> Node:
    whole = compose.cast(digits, tokens.dtype)
    ids, *rest = (compose.narrow(whole, 2, at, 1) for at in range(DIGITS))
    for digit in rest:
        ids = ids * BASE + digit
    return compose.reshape(ids, tokens.shape)


def _substituted(result: Node, replacements: dict[Node, Node]) -> Node:
    copies = dict(replacements)
    for node in walk([result], replacements.__contains__):
        copies[node] = node.with_inputs(tuple(copies[x] for x in node.inputs))
    return copies[result]


def _lacked(what: str, attention: Node | None = None) -> UnsupportedError:
    layer = attention.layer.name if attention and attention.layer else None
    cause = f"the attention of MNN's LLM engine can't have {what}"
    return UnsupportedError(cause, "choose litertlm, or build for mnn without decoder", layer=layer)
