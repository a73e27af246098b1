"""What depends only on where a token stands: rotations, learned positions, masks and biases.

Each becomes a table that `input_pos` picks from, however the source computes it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import compose
from poolbuild.ir.decoder_inputs import not_understood
from poolbuild.ir.nodes import Node, constant_of_type
from poolbuild.ir.sizes import is_flexible, size_of
from poolbuild.ir.tensors import LOWEST, Array
from poolbuild.passes.decoder.probing import Prober

# A softmax gives nothing to a score that is this much lower than the token's own.
_HIDDEN = -5e3


def tables_of(prober: Prober, nodes: Sequence[Node]) -> dict[Node, Array]:
    """For each node, its value for the token at each place of the context."""
    inputs, step = prober.inputs, prober.inputs.most_new
    axes = [_token_axis(node, prober) for node in nodes]

    def rows(past: int, new: int) -> list[Array]:
        found = zip(_values(prober, nodes, past, new), axes, strict=True)
        return [
            np.broadcast_to(x, (new, *x.shape)) if at is None else np.stack(np.split(x, new, at))
            for x, at in found
        ]

    starts = [*range(0, inputs.context - step, step), inputs.context - step] if nodes else []
    tables: list[Array] = []
    for start in starts:
        found = rows(start, step)
        tables = tables or [np.empty((inputs.context, *x.shape[1:]), x.dtype) for x in found]
        for table, part in zip(tables, found, strict=True):
            table[start : start + step] = part
    # A token must get the same whether it comes alone or with others.
    for past in {0, 1, inputs.past.high // 2, inputs.past.high} if nodes else ():
        for node, table, alone in zip(nodes, tables, rows(past, 1), strict=True):
            if not np.allclose(table[past], alone[0], 1e-4, 1e-6):
                raise _refusal(
                    "it depends on the length of the text, not only on a token's place", node
                )
    return dict(zip(nodes, tables, strict=True))


def looked_up(node: Node, table: Array, places: Node, prober: Prober) -> Node:
    """What stands for the node, given its table and the new tokens' places."""
    if (table == table[0]).all():
        return compose.expand(constant_of_type(table[0], node.dtype), node.shape)
    # With three axes it is not taken for an embedding, and so never quantised.
    rows = compose.take(constant_of_type(table.reshape(len(table), 1, -1), node.dtype), places, 0)
    axis = _token_axis(node, prober) or 0
    if np.prod(table.shape[1 : axis + 1]) > 1:
        rows = compose.reshape(rows, (*places.shape, *table.shape[1:]))
        rows = compose.transpose(rows, (*range(1, axis + 1), 0, *range(axis + 1, rows.rank)))
    return compose.reshape(rows, node.shape)


def bias_by_distance(prober: Prober, attention: Node) -> Array:
    """What its mask adds to a score, as [heads or 1, how many places back the key is].

    That is minus infinity beyond a sliding window.
    """
    inputs, (_, _, _, *mask) = prober.inputs, attention.inputs
    if not mask and not inputs.new:
        return np.zeros((1, inputs.context), np.float32)
    if not mask or mask[0] in prober.from_data:
        raise _refusal("its attention's mask isn't one that hides later tokens alone", attention)

    def scores(past: int, new: int) -> tuple[Array, Array]:
        (added,) = _values(prober, mask, past, new)
        added = added.reshape(-1, *np.atleast_2d(added).shape[-2:]).astype(np.float64)
        added = np.broadcast_to(added, (len(added), new, past + new))
        distances = past + np.arange(new)[:, None] - np.arange(past + new)
        # A softmax ignores what is added to a whole row.
        with np.errstate(invalid="ignore"):
            added = added - added[:, distances == 0][..., None]
        return np.where(added < _HIDDEN, -np.inf, added), distances

    bias = scores(inputs.past.high, inputs.most_new)[0][:, -1, ::-1]
    for past in {0, 1, inputs.past.high // 2, inputs.past.high}:
        for new in {1, inputs.most_new}:
            added, distances = scores(past, new)
            expected = np.where(distances < 0, -np.inf, bias[:, distances])
            if not np.allclose(added, expected, 1e-4, 1e-3):
                cause = "its mask shows later tokens, or depends on more than two tokens' distance"
                raise _refusal(cause, attention)
    return bias.astype(np.float32)


def window_of(bias: Array) -> int | None:
    """How many tokens a query sees, if the bias only hides the others."""
    window = int(np.isfinite(bias).all(0).sum())
    return window if not bias[:, :window].any() and np.isinf(bias[:, window:]).all() else None


def mask_at(bias: Array, places: Node) -> Node:
    """For the whole cache, as [1, heads or 1, new tokens, context]."""
    heads, context = bias.shape
    distances = compose.reshape(places, (1, 1, *places.shape, 1)) - np.arange(context)
    is_seen = compose.binary("greater_equal", distances, 0)
    if window := window_of(bias):
        if window < context:
            is_seen = compose.binary("and", is_seen, compose.binary("less", distances, window))
        return compose.where(is_seen, compose.floats(0), LOWEST)
    table = compose.floats(bias.clip(LOWEST))
    added = compose.take(table, compose.binary("max", distances, 0), 1)
    return compose.where(
        is_seen, compose.reshape(added, (1, heads, *places.shape, context)), LOWEST
    )


def _values(prober: Prober, nodes: Sequence[Node], past: int, new: int) -> list[Array]:
    try:
        return prober.values(nodes, past, new)
    except ModelError as error:
        cause = f"the model has no position {past + new - 1:,}: {error.cause}"
        raise ModelError(cause, "lower the decoder's context") from None


def _token_axis(node: Node, prober: Prober) -> int | None:
    axes = [at for at, size in enumerate(node.shape) if is_flexible([size])]
    new = prober.inputs.new
    if axes and not (new and [node.shape[at] for at in axes] == [size_of(new)]):
        raise _refusal("its size depends on the length of the cache, outside an attention", node)
    return axes[0] if axes else None


def _refusal(cause: str, node: Node) -> ModelError:
    return not_understood(cause, node.layer.name if node.layer else None)
