"""Ops that choose elements by their values, and those that put values back by position."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from poolbuild.ir import intervals
from poolbuild.ir.intervals import Range, joined, or_zero
from poolbuild.ir.ops.base import (
    FIRST,
    Arrays,
    Op,
    Ranges,
    Types,
    check_indices,
    require_float,
    require_one_type,
)
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.sizes import Size, count, depends_on_data, largest, mismatch, smallest
from poolbuild.ir.tensors import Array, TensorType, tuple_of

ScatterMode: TypeAlias = Literal["update", "add", "mul", "max", "min"]
_COMBINED = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class TopK(Op):
    """The `k` largest values of each row of a matrix, largest first, and their positions.

    Inputs: the matrix, and `k` as a scalar. If it `is_stable`, equal values keep their order.
    """

    traits = declared("never_rounds")
    value_inputs = FIRST

    k: Size
    is_stable: bool = True

    def params(self) -> dict[str, object]:
        return {"k": self.k}

    def infer(self, inputs: Types) -> TensorType:
        (rows, length), dtype = inputs[0].shape, inputs[0].dtype
        fits = largest(self.k - length) <= 0 or depends_on_data((self.k, length))
        if dtype == "bool" or smallest(self.k) < 0 or not fits:
            raise mismatch(f"it can't take the top {self.k} of {length} {dtype} elements")
        return tuple_of(TensorType((rows, self.k), dtype), TensorType((rows, self.k), "int64"))

    def evaluate(self, inputs: Arrays) -> Array:
        x, k = inputs[0], int(inputs[1])
        if k > x.shape[1]:
            raise mismatch(f"it can't take the top {k} of {x.shape[1]} elements")
        positions = x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1][:, :k]
        return tuple_value(np.take_along_axis(x, positions, 1), positions)


class NonZero(Op):
    """The positions at which a vector of booleans is true, of which there are `length`."""

    traits = declared("gives_positions")

    length: Size

    def params(self) -> dict[str, object]:
        return {}

    def infer(self, inputs: Types) -> TensorType:
        return TensorType((self.length,), "int64")

    def evaluate(self, inputs: Arrays) -> Array:
        return np.flatnonzero(inputs[0])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return intervals.positions(count(inputs[0].shape))


class Scatter(Op):
    """Inputs: the data, a vector of indices into its first axis, and a row for each index.

    Where an index repeats, "update" keeps the last row, and the other modes combine them all.
    """

    value_inputs = slice(None, None, 2)

    mode: ScatterMode = "update"

    def infer(self, inputs: Types) -> TensorType:
        x, indices, rows = inputs
        require_one_type([x, rows])
        if rows.shape != indices.shape + x.shape[1:]:
            raise mismatch(f"updates of {list(rows.shape)} don't suit its indices and its data")
        return x

    def evaluate(self, inputs: Arrays) -> Array:
        result, indices, rows = inputs[0].copy(), *inputs[1:]
        check_indices(indices, len(result))
        if self.mode == "update":
            result[indices] = rows
        else:
            _COMBINED[self.mode].at(result, indices, rows)
        return result

    def bounds(self, given: Ranges, inputs: Types) -> Range | None:
        if self.mode == "add":
            rows = intervals.summed(or_zero(given[1]), inputs[1].shape[0])
            return intervals.added(given[0], rows)
        return None if self.mode == "mul" else joined(given)


class WriteSlice(Op):
    """Inputs: a tensor, a part that is shorter along `axis`, and a scalar: where the part starts.

    It fills a cache, and a target that has the op may do so in place. The part must fit.
    """

    traits = declared("never_rounds")
    value_inputs = slice(2)

    axis: int

    def infer(self, inputs: Types) -> TensorType:
        require_one_type(inputs[:2])
        return inputs[0]

    def evaluate(self, inputs: Arrays) -> Array:
        result, part, start = inputs[0].copy(), inputs[1], int(inputs[2])
        stop = start + part.shape[self.axis]
        if start < 0 or stop > result.shape[self.axis]:
            raise mismatch(f"{list(part.shape)} doesn't fit into {list(result.shape)} at {start}")
        np.moveaxis(result, self.axis, 0)[start:stop] = np.moveaxis(part, self.axis, 0)
        return result

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return joined(given)


class NonMaxSuppression(Op):
    """Inputs: corners as [images, N, 4], scores as [images, classes, N], `limit` and `overlap`.

    Gives a row of (image, class, box) for each box that is kept, and the number of rows. Within a
    class the best comes first, and of two equal scores the earlier box.
    """

    # The most boxes to keep in each class.
    limit: Size
    # A box is dropped if it overlaps a better one by more than this. None if that is computed.
    overlap: float | None
    # It is also dropped if it scores no more than this.
    least_score: float | None
    kept: Size
    # How many boxes score enough in some class.
    candidates: Size

    @property
    def sizes_read(self) -> object:
        return self.candidates, self.limit

    def params(self) -> dict[str, object]:
        return {"limit": self.limit, "overlap": self.overlap, "least_score": self.least_score}

    def infer(self, inputs: Types) -> TensorType:
        require_float([*inputs[:2], inputs[3]])
        return tuple_of(TensorType((self.kept, 3), "int64"), TensorType((), "int64"))

    def evaluate(self, inputs: Arrays) -> Array:
        boxes, scores, limit, overlap = inputs
        rows = []
        for image, group in np.ndindex(scores.shape[:2]):
            order = np.argsort(-scores[image, group], kind="stable")
            if self.least_score is not None:
                order = order[scores[image, group, order] > np.float32(self.least_score)]
            kept = order[_survivors(boxes[image, order], float(overlap), int(limit))]
            rows += [(image, group, box) for box in kept]
        return tuple_value(np.array(rows, np.int64).reshape(-1, 3), np.array(len(rows)))


class SuppressInOrder(Op):
    """Non-maximum suppression of one class, with no ties to break. Only lowering makes it.

    Inputs: [N, 4] corners, and N scores that fall all the way. A score of 0 marks a box that takes
    no part, as one without an area must. Gives the positions of the boxes that are kept, filled up
    to `limit` with zeros, and their number.
    """

    limit: int
    overlap: float

    def infer(self, inputs: Types) -> TensorType:
        return tuple_of(TensorType((self.limit,), "int64"), TensorType((), "int64"))

    def evaluate(self, inputs: Arrays) -> Array:
        taking_part = np.flatnonzero(inputs[1])
        kept = taking_part[_survivors(inputs[0][taking_part], self.overlap, self.limit)]
        return tuple_value(np.pad(kept, (0, self.limit - len(kept))), np.array(len(kept)))


def _survivors(boxes: Array, overlap: float, limit: int) -> list[int]:
    """The positions of the boxes that no earlier survivor overlaps by more than `overlap`."""
    corners = boxes.astype(np.float32).reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas = (high - low).prod(1)
    kept: list[int] = []
    left = np.arange(len(boxes))
    while left.size and len(kept) < limit:
        best, left = left[0], left[1:]
        kept.append(int(best))
        sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
        shared = np.maximum(sides, 0).prod(1)
        left = left[~(shared / (areas[best] + areas[left] - shared) > np.float32(overlap))]
    return kept
