"""Making a tuple of tensors, and taking one out. A tuple's value is a vector of arrays."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.intervals import Range, joined
from poolbuild.ir.ops.base import Arrays, Op, Ranges, Types
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import Array, TensorType, tuple_of


def tuple_value(*arrays: Array) -> Array:
    return np.fromiter(arrays, object, len(arrays))


class Tuple(Op):
    """Its inputs, as one value. A Pick of it is folded away, so no artifact holds one."""

    def infer(self, inputs: Types) -> TensorType:
        return tuple_of(*inputs)

    def evaluate(self, inputs: Arrays) -> Array:
        return tuple_value(*inputs)


class Pick(Op):
    """One result of an op that has several."""

    index: int

    def infer(self, inputs: Types) -> TensorType:
        parts = inputs[0].parts
        if not -len(parts) <= self.index < len(parts):
            raise mismatch(f"position {self.index} is out of range for {len(parts)} tensors")
        return parts[self.index]

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(inputs[0][self.index])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return joined(given)
