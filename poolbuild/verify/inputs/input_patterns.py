"""Kinds of made-up input. Noise serves most models, and the rest are for those that ignore it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from poolbuild.ir.tensors import Array

Draw = Callable[[Generator, tuple[int, ...]], Array]


class Pattern(NamedTuple):
    """One kind of made-up input, as floats and as pixels."""

    name: str
    floats: Draw
    # From 0 to 255, for an input that takes pixels.
    pixels: Draw
    # Beside larger inputs, those of one float go from the first of these to the second, in order.
    parameters: tuple[float, float] | None = None


def _normal(deviation: float) -> Draw:
    return lambda random, shape: np.asarray(random.standard_normal(shape) * deviation)


def _uniform(low: float, high: float) -> Draw:
    return lambda random, shape: random.uniform(low, high, shape)


def _picture(paint: Callable[[Generator, int, int], Array], dark: float, light: float) -> Draw:
    """A grey picture on a tensor's two longest axes. `paint` gives values from 0 to 1."""

    def draw(random: Generator, shape: tuple[int, ...]) -> Array:
        sizes = (1, 1, *shape)
        plane = sorted(np.argsort(sizes, kind="stable")[-2:])
        greys = paint(random, *(sizes[axis] for axis in plane))
        spread = greys.reshape([n if axis in plane else 1 for axis, n in enumerate(sizes)])
        # Without grain, neighbouring cells would tie in every maximum.
        grainy = 0.96 * spread + random.uniform(0, 0.04, sizes)
        return np.reshape(dark + (light - dark) * grainy, shape)

    return draw


def _writing(random: Generator, height: int, width: int) -> Array:
    """Lines of dark, letter-like marks on a light page."""
    stroke, line, letter = 2, 16, 6
    rows, columns = np.ogrid[:height, :width]
    cells = random.random((height // stroke + 1, width // stroke + 1)) < 0.55
    in_line = (rows // stroke - 4) % line < 7
    in_letter = (columns // stroke % letter < letter - 1) & (abs(columns - width / 2) < width * 0.4)
    return np.asarray(1.0 - (cells[rows // stroke, columns // stroke] & in_line & in_letter))


def _blobs(random: Generator, height: int, width: int) -> Array:
    """Overlapping ellipses of every size and grey."""
    rows, columns = np.ogrid[:height, :width]
    greys = np.full((height, width), 0.5)
    for radius in np.geomspace(0.5, 0.03, 24):
        y, x, grey = random.random(3)
        greys[np.hypot(rows / height - y, columns / width - x) < radius] = grey
    return greys


def _waves(random: Generator, height: int, width: int) -> Array:
    """Stripes. On a tensor with one long axis, this is a tone."""
    rows, columns = np.ogrid[:height, :width]
    down, across = random.uniform(0.05, 0.5, 2)
    return np.asarray(0.5 + 0.5 * np.sin(rows * down + columns * across))


_ANY_PIXELS = _uniform(0, 256)

NOISE = Pattern("noise", _normal(1), _ANY_PIXELS)
# Reaches the upper bound of a ReLU6 and the flat ends of a hard sigmoid.
LOUD = Pattern("loud noise", _normal(8), _picture(_blobs, 0, 255))
# The mildest come first, since large values can overflow an artifact that is right on real ones.
PATTERNS = (
    NOISE,
    Pattern("positive noise", _uniform(0.05, 1), _uniform(128, 256)),
    Pattern("a picture of writing", _picture(_writing, -2, 2), _picture(_writing, 0, 255)),
    Pattern("a picture of shapes", _picture(_blobs, -2, 2), _picture(_blobs, 0, 255)),
    Pattern("waves", _picture(_waves, -1, 1), _picture(_waves, 0, 255)),
    # Such as two thresholds, or the lowest and the highest pitch to look for.
    *(
        NOISE._replace(name=f"noise with parameters from {ends[0]} to {ends[1]}", parameters=ends)
        for ends in ((0.1, 0.9), (0.9, 0.1), (2, 2000), (2000, 2))
    ),
    Pattern("quiet noise", _normal(0.03), _uniform(112, 144)),
    Pattern("negative noise", _uniform(-1, -0.05), _uniform(0, 64)),
    Pattern("noise above 1", _uniform(1, 10), _uniform(224, 256)),
    LOUD,
    Pattern("pixel noise", _ANY_PIXELS, _picture(_writing, 255, 0)),
    Pattern("pixels of writing", _picture(_writing, 0, 255), _picture(_waves, 0, 64)),
    Pattern("very quiet noise", _normal(1e-3), _uniform(0, 4)),
    Pattern("16-bit noise", _normal(3000), _picture(_blobs, 128, 255)),
)
