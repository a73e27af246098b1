"""Keeping what each layer is given while a model runs, to be read back one layer at a time."""

from __future__ import annotations

import math
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import Evaluator
from poolbuild.ir.tensors import Array
from poolbuild.ir.windows import kernel_cells
from poolbuild.passes.quantize.roles import is_weighted

# A layer is measured at no more than about this many places, in all the runs together.
_MOST_PLACES = 16384


class LayerInputs:
    """Runs may go on in several threads. Nothing that is made from them depends on their order."""

    def __init__(self, graph: Graph, runs: int, scratch: IO[bytes]) -> None:
        self._share, self._scratch = -(-_MOST_PLACES // runs), scratch
        # The layers that read one tensor in one way, under the name of the first.
        self.readers = {names[0]: names for names in _readers(graph)}
        self._pieces = defaultdict[str, list[tuple[int, tuple[int, ...]]]](list)
        self._lock = threading.Lock()

    def recording(self, evaluate: Evaluator) -> Evaluator:
        """For one run. A layer in a loop is kept until the run's share is full."""
        left = dict.fromkeys(self.readers, self._share)

        def record(node: Node, inputs: Sequence[Array]) -> Array:
            name = node.layer.name if node.layer else ""
            if left.get(name, 0) > 0 and is_weighted(node) and inputs[0].size:
                columns = _columns(node, inputs[0], left[name])
                left[name] -= columns.shape[2]
                self._keep(name, columns)
            return evaluate(node, inputs)

        return record

    def _keep(self, name: str, columns: Array) -> None:
        """As bfloat16, which hides the last bits of the run. Processors differ only in those."""
        bits = ((columns.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
        with self._lock:
            self._pieces[name].append((self._scratch.seek(0, os.SEEK_END), bits.shape))
            self._scratch.write(bits.tobytes())

    def of(self, name: str, most: int) -> Iterator[Array]:
        """What the weights were multiplied by, as [groups, a row's length, up to `most` places]."""
        held: list[Array] = []
        for start, shape in self._pieces[name]:
            with self._lock:
                self._scratch.seek(start)
                data = self._scratch.read(2 * math.prod(shape))
            for at in range(0, shape[2], most):
                part = np.frombuffer(data, np.uint16).reshape(shape)[:, :, at : at + most]
                if sum(x.shape[2] for x in (*held, part)) > most:
                    yield _as_floats(held)
                    held = []
                held.append(part)
        if held:
            yield _as_floats(held)


def _as_floats(parts: Sequence[Array]) -> Array:
    bits: Array = np.left_shift(np.concatenate(parts, 2), 16, dtype=np.uint32)
    return bits.view(np.float32)


def _readers(graph: Graph) -> list[list[str]]:
    """Weights that two steps share are left out, as what cancels in one may add up in the other."""
    steps = list(filter(is_weighted, graph.nodes))
    counts, readers = Counter(x.layer and x.layer.name for x in steps), dict[object, list[str]]()
    for node in steps:
        x, weights = node.inputs[:2]
        is_own = graph.uses[weights] == 1 and not weights.quantized
        is_known = isinstance(node.op, ops.Conv | ops.Linear)
        if node.layer and counts[node.layer.name] == 1 and is_own and is_known:
            readers.setdefault((x, node.op), []).append(node.layer.name)
    return list(readers.values())


def _columns(layer: Node, x: Array, most: int) -> Array:
    def some(by_channel: Array) -> Array:
        flat = by_channel.reshape(len(by_channel), -1)
        # An odd step seldom stays in one column of a picture.
        return flat[:, :: -(-flat.shape[1] // most) | 1]

    with np.errstate(over="ignore"):
        x = x.astype(np.float32)
    if not isinstance(layer.op, ops.Conv):
        return some(np.moveaxis(x, -1, 0))[None]
    cells = [some(under.swapaxes(0, 1)) for _, under in kernel_cells(x, layer.op.windows, 0)]
    groups = layer.op.groups
    return np.stack(cells, 1).reshape(groups, len(cells) * x.shape[1] // groups, -1)
