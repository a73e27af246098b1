"""Finding sizes for a model's open axes at which every layer fits, for an error to offer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from poolbuild.jobs import ReadOptions
from poolbuild.readers.open_axes import Axis, OpenAxes
from poolbuild.readers.unread_layers import Misfit

# Reads the model with these options, and gives the first layer that doesn't fit, if any.
Attempt: TypeAlias = Callable[[ReadOptions], Misfit | None]

_USUAL = (1, 3, 32, 64, 128, 256, 512, 640, 1024, 16000, 299, 320, 384, 416, 28, 8, 4, 2, 65536)
# The search gives up after so many readings, or once it has read so many layers in all.
_MOST_ATTEMPTS, _MOST_LAYERS = 400, 40_000


def fitting_sizes(axes: OpenAxes, options: ReadOptions, attempt: Attempt) -> dict[Axis, int] | None:
    """Starts from the usual sizes, and keeps each change that lets more layers be read."""
    sizes = axes.examples
    misfit, layers = attempt(axes.options_with(options, sizes)), 0
    changes = _changes(sizes, misfit)
    for _ in range(_MOST_ATTEMPTS):
        changed = next(changes, None)
        if misfit is None or changed is None or layers > _MOST_LAYERS:
            break
        found = attempt(axes.options_with(options, changed))
        layers += found.layers_before if found else 0
        if found is None or found.layers_before > misfit.layers_before:
            sizes, misfit, changes = changed, found, _changes(changed, found)
    return None if misfit else sizes


def _changes(sizes: dict[Axis, int], misfit: Misfit | None) -> Iterator[dict[Axis, int]]:
    """Axes of one size, such as a height and a width, change together first, and then alone."""
    met = list(dict.fromkeys(misfit.sizes if misfit else ()))
    # A batch comes last.
    values = sorted(set(sizes.values()), reverse=True)
    alike = [tuple(axis for axis, n in sizes.items() if n == value) for value in values]
    groups = list(dict.fromkeys([*alike, *((axis,) for group in alike for axis in group)]))
    for candidates in (lambda _: met, lambda now: _scaled(now, met), lambda _: _USUAL):
        for group in groups:
            for size in dict.fromkeys(candidates(sizes[group[0]])):
                if size > 0 and size != sizes[group[0]]:
                    yield sizes | dict.fromkeys(group, size)


def _scaled(size: int, met: list[int]) -> Iterator[int]:
    """Sizes that would turn one of those that the layer met into another, on one axis or on two."""
    for have, need in itertools.permutations([n for n in met if n > 1], 2):
        for root in (math.sqrt(need / have), need / have):
            if (guess := size * root) < _USUAL[-1] and abs(guess - round(guess)) < 1e-6:
                yield round(guess)
