"""Scaled dot-product attention."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.ops.base import Arrays, Op, Types, require_float
from poolbuild.ir.ops.normalization import Softmax
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.sizes import broadcast, disagreement, mismatch
from poolbuild.ir.tensors import Array, TensorType


class Attention(Op):
    """softmax(query @ key.T * scale + mask) @ value, over the last two axes.

    Inputs: the query [..., queries, D], the key [..., keys, D], the value [..., keys, E], and
    optionally a mask of floats that broadcasts to [..., queries, keys].
    """

    traits = declared("weighted")

    scale: float

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        query, key, value, *mask = (source.shape for source in inputs)
        wanted = (*query[:-2], *key[-2:-1], *query[-1:], *key[:-1])
        if len(query) < 3 or (*key, *value[:-1]) != wanted:
            shapes = ", ".join(str(list(shape)) for shape in (query, key, value))
            cause = f"a query, a key and a value of {shapes} don't fit together"
            raise disagreement(cause, (*key, *value[:-1]), wanted)
        scores = (*query[:-1], key[-2])
        if broadcast(scores, *mask) != scores:
            raise mismatch(f"a mask of {list(mask[0])} doesn't suit scores of {list(scores)}")
        return TensorType((*query[:-1], value[-1]))

    def evaluate(self, inputs: Arrays) -> Array:
        query, key, value, *mask = inputs
        scores = query @ key.swapaxes(-1, -2) * self.scale
        if mask:
            scores = scores + mask[0]
        if mask and scores.dtype == np.float64:
            # In single precision, as in the source, a huge mask absorbs the scores.
            scores = np.where(mask[0] < -1e3, scores.astype(np.float32), scores)
        return np.asarray(Softmax(-1).evaluate([scores]) @ value)
