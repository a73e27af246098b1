"""What is known of each layer's inputs, and the file that holds it."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count
from poolbuild.ir.tensors import Array

# What stands for 1 in a factor.
ONE = 2**15 - 1
_VERSION = 1


class Spread(NamedTuple):
    """How the values that a row of weights is multiplied by vary, each alone and together.

    The first axis runs over parts that are rounded apart: a convolution's groups, and within each
    the pieces of a long row.
    """

    # [parts, n]: the root of each column's mean square.
    sizes: Array
    # [parts, n]: the columns, from the last to be rounded to the first.
    order: Array
    # [parts, n, n]: the lower Cholesky factor of the columns' correlations, in their `order`.
    factor: Array

    def scaled(self, factors: Array) -> Spread:
        """Once each channel of the input is multiplied by its factor."""
        sizes = self.sizes.reshape(len(factors), -1) * factors[:, None]
        return self._replace(sizes=sizes.reshape(self.sizes.shape))

    def importance(self) -> Array:
        """[parts, n]: the mean square of each column that those rounded after it can't cancel."""
        shares = np.empty_like(self.sizes)
        np.put_along_axis(shares, self.order, self.factor.diagonal(0, 1, 2) / np.float32(ONE), 1)
        return np.asarray(np.square(shares * (self.sizes / self.sizes.max())))


def save_statistics(
    file: IO[bytes],
    spreads: Iterable[tuple[Sequence[str], Spread | None]],
    costs: Mapping[str, float],
) -> None:
    """Each spread comes with the layers that share it. `costs` is read once they are all given."""
    numbers: dict[str, int] = {}
    with zipfile.ZipFile(file, "w") as archive:
        for number, (layers, spread) in enumerate(spreads):
            if spread is None:
                continue
            numbers |= dict.fromkeys(layers, number)
            with archive.open(zipfile.ZipInfo(str(number)), "w", force_zip64=True) as member:
                np.save(member, spread.sizes)
                np.save(member, spread.order)
                np.save(member, spread.factor[_lower_halves(spread.sizes)])
        index = {"version": _VERSION, "layers": numbers, "costs": costs}
        archive.writestr(zipfile.ZipInfo("index"), json.dumps(index))


def _lower_halves(sizes: Array) -> Array:
    return np.broadcast_to(np.tri(sizes.shape[1], dtype=bool), (*sizes.shape, sizes.shape[1]))


class Statistics:
    """Reads one layer's at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._archive = zipfile.ZipFile(file)
        index = json.loads(self._archive.read("index"))
        assert index["version"] == _VERSION, "the cache's keys hold poolbuild's code"
        self._numbers: dict[str, int] = index["layers"]
        # For a decoder: how much 4 bits cost each layer, in no particular unit.
        self.costs: dict[str, float] = index["costs"]
        # What has been rounded by them, for a search and every artifact to share. Each is kept
        # with its floats, whose address is in its key.
        self.rounded: dict[Hashable, tuple[ops.Constant, ops.Quantized | None]] = {}

    def has(self, layer: Node) -> bool:
        is_product = isinstance(layer.op, ops.Conv | ops.Linear)
        return is_product and bool(layer.layer and layer.layer.name in self._numbers)

    def of(self, layer: Node) -> Spread | None:
        if not (layer.layer and self.has(layer)):
            return None
        with self._archive.open(str(self._numbers[layer.layer.name])) as member:
            sizes, order, packed = (np.lib.format.read_array(member) for _ in Spread._fields)
        groups = layer.op.groups if isinstance(layer.op, ops.Conv) else 1
        if sizes.size != count(layer.inputs[1].shape[1:]) * groups or len(sizes) % groups:
            return None
        factor = np.zeros((*sizes.shape, sizes.shape[1]), np.int16)
        factor[_lower_halves(sizes)] = packed
        return Spread(sizes, order, factor)
