"""How a layer's inputs vary, from what it was given. Every processor finds the same numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from poolbuild.ir.tensors import Array
from poolbuild.passes.feedback.layer_inputs import LayerInputs
from poolbuild.passes.feedback.statistics import ONE, Spread
from poolbuild.threads import in_parallel

# A longer row is rounded in pieces, as the work grows with the cube of this.
_LONGEST_PART = 1536
# fp32 sums this many products of 8-bit levels exactly.
EXACT_TERMS = 1024
# Correlations are trusted less by this share, and by more where there are few places for a column.
_DAMPING, _DAMPING_FOR_FEW = 0.01, 0.1
# A model's own text is not what it will be given.
_DAMPING_FOR_OWN_TEXT = 0.2
# There no token counts as longer than this many usual ones. The first can be a thousand.
_LONGEST_TOKEN = 4
_PANEL = 64


def spreads_of(
    inputs: LayerInputs, threads: int, *, are_of_own_text: bool = False
) -> Iterator[tuple[list[str], Spread | None]]:
    """Each with the layers that it is for. It is None where the runs showed nothing."""

    def of(name: str) -> tuple[list[str], Spread | None]:
        read = partial(inputs.of, name, EXACT_TERMS)
        if are_of_own_text:
            batches = _shortened(list(read()))
            return inputs.readers[name], _spread_of(lambda: batches, _DAMPING_FOR_OWN_TEXT)
        return inputs.readers[name], _spread_of(read, _DAMPING)

    names, step = list(inputs.readers), 4 * threads
    for start in range(0, len(names), step):
        yield from in_parallel(of, names[start : start + step], threads)


def _shortened(batches: list[Array]) -> list[Array]:
    squares = [np.zeros(x.shape[2], np.float32) for x in batches]
    with np.errstate(all="ignore"):
        for batch, own in zip(batches, squares, strict=True):
            # One after another, which is the same order on every processor.
            for column in np.square(batch).reshape(-1, len(own)):
                own += column
        usual = np.median(np.concatenate(squares or [np.zeros(1)]))
        for batch, own in zip(batches, squares, strict=True):
            batch *= np.fmin(_LONGEST_TOKEN * np.sqrt(usual / own), 1)
    return batches


def _in_pieces(columns: Array) -> Array:
    groups, length, places = columns.shape
    pieces = next(n for n in range(-(-length // _LONGEST_PART), length + 1) if length % n == 0)
    return columns.reshape(groups * pieces, length // pieces, places)


def _spread_of(batches: Callable[[], Iterable[Array]], damping: float) -> Spread | None:
    peaks, places = np.zeros((), np.float32), 0
    for batch in map(_in_pieces, batches()):
        peaks = np.maximum(peaks, np.maximum(batch.max(2), -batch.min(2)))
        places += batch.shape[2]
    if not 1e-12 < peaks.max() < 1e30:
        return None
    steps = np.maximum(peaks, peaks.max() * np.float32(1e-7)) / np.float32(127)
    products = np.zeros((*steps.shape, steps.shape[1]))
    for batch in map(_in_pieces, batches()):
        levels = np.rint(np.divide(batch, steps[:, :, None], out=batch), out=batch)
        products += levels @ levels.swapaxes(1, 2)
    squares = products.diagonal(0, 1, 2) * np.square(steps, dtype=float)
    usual = np.sort(squares[squares > 0])[np.count_nonzero(squares) // 2]
    damping += _DAMPING_FOR_FEW * steps.shape[1] / places
    # A channel that these runs leave at rest may move on others.
    roots = np.sqrt(squares + damping * (squares + usual) / 2)
    sizes = (roots / np.sqrt(places)).astype(np.float32)
    products *= (steps / roots)[:, :, None]
    products *= (steps / roots)[:, None, :]
    order = np.argsort(sizes, axis=1, kind="stable").astype(np.int16)
    ordered = np.stack([x[at].take(at, 1) for x, at in zip(products, order, strict=True)])
    return Spread(sizes, order, _cholesky(ordered))


def _cholesky(correlations: Array) -> Array:
    """Their diagonal is taken as 1. Each column is rounded before any other is made from it."""
    size = correlations.shape[1]
    correlations[:, range(size), range(size)] = 1
    # It is built transposed, so that each step reads and writes whole rows.
    upper = np.zeros_like(correlations)
    for start in range(0, size, _PANEL):
        end, done = min(start + _PANEL, size), upper[:, :start, start:]
        panel = np.rint(correlations[:, start:end, start:] * ONE**2)
        panel -= done[:, :, : end - start].swapaxes(1, 2) @ done
        for at in range(start, end):
            near = upper[:, start:at, at:]
            row = panel[:, at - start, None, at - start :] - near[:, None, :, 0] @ near
            pivot = np.sqrt(np.maximum(row[:, :, :1], ONE**2 * _DAMPING / 4))
            upper[:, at : at + 1, at:] = np.rint(row / pivot).clip(-ONE, ONE)
            upper[:, at, at] = np.rint(pivot[:, 0, 0])
    return upper.astype(np.int16).swapaxes(1, 2)
