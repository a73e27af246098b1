"""Discrete Fourier transforms as products with constant matrices, which every target runs well.

A signal is [..., points, parts], with one part if it is real and two if it is complex.
"""

from __future__ import annotations

import math

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, fixed
from poolbuild.ir.tensors import Array, check_size

# A matrix grows as the square of the length. Beyond this, a transform is done in two short ones.
_LONGEST_PRODUCT = 1024


def fourier_transform(x: Node, points: int, *, is_inverse: bool, is_one_sided: bool) -> Node:
    """The signal is cut or padded to fit. One side is the first half of a real one's spectrum."""
    *leading, given, parts = x.shape
    half = points // 2 + 1
    taken = half if is_one_sided and is_inverse else points
    rows = compose.reshape(x, (count(leading), given, parts))
    rows = compose.pad_axis(rows, 1, (0, taken - given))
    # What the result keeps, of its points and of its parts.
    kept = (points, 2) if not is_one_sided else (points, 1) if is_inverse else (half, 2)
    weights = np.full(taken, 1 / points if is_inverse else 1.0)
    if taken < points:
        # Each bin also stands for its mirror image, if it has one.
        weights[1 : (points + 1) // 2] *= 2
    sign = 1 if is_inverse else -1
    factor = next(n for n in range(math.isqrt(points), 0, -1) if points % n == 0)
    if points <= _LONGEST_PRODUCT or factor == 1:
        result = _product(rows, _turns(kept[0], taken, sign * points) * weights, kept[1])
    else:
        weighted = compose.pad_axis(rows * weights[None, :, None], 1, (0, points - taken))
        result = compose.crop(
            _in_two_steps(weighted, factor, sign), (0, 0, 0), (rows.shape[0], *kept)
        )
    return compose.reshape(result, (*leading, *kept))


def _turns(rows: int, columns: int, period: int) -> Array:
    """exp(2 pi i * row * column / period), rounded so that no processor's last bit shows."""
    check_size((rows, columns), limits.COMPUTED_ELEMENTS // 16)
    steps = np.outer(np.arange(rows), np.arange(columns)) % abs(period)
    return np.asarray(np.round(np.exp(2j * np.pi * np.arange(abs(period)) / period), 12)[steps])


def _product(rows: Node, matrix: Array, parts: int) -> Node:
    """The first `parts` of the complex product of a matrix with each of [rows, points, parts]."""
    real, imaginary = matrix.real, matrix.imag
    # As [output point, output part, input point, input part].
    blocks = np.stack([np.stack([real, -imaginary], -1), np.stack([imaginary, real], -1)], 1)
    weights = blocks[:, :parts, :, : fixed(rows.shape[2])].reshape(len(matrix) * parts, -1)
    product = compose.linear(compose.flatten(rows, 1), compose.floats(weights))
    return compose.reshape(product, (rows.shape[0], len(matrix), parts))


def _in_two_steps(rows: Node, short: int, sign: int) -> Node:
    """Cooley and Tukey's method, once: the signal is a table, transformed down and then across."""
    height, points, parts = rows.shape
    long = fixed(points) // short

    def down_columns(table: Node) -> Node:
        """[rows, a, b, parts] to [rows, b, a, 2], transformed along a."""
        _, size, columns, given = table.shape
        lines = compose.reshape(compose.move_axis(table, 2, 1), (height * columns, size, given))
        done = _product(lines, _turns(fixed(size), fixed(size), sign * fixed(size)), 2)
        return compose.reshape(done, (height, columns, size, 2))

    table = down_columns(compose.reshape(rows, (height, long, short, parts)))
    twiddles = _turns(short, long, sign * fixed(points))[None, ..., None]
    real, imaginary = compose.split(table, 3, [1, 1])
    turned = [
        real * twiddles.real - imaginary * twiddles.imag,
        real * twiddles.imag + imaginary * twiddles.real,
    ]
    spectrum = compose.move_axis(down_columns(compose.concat(turned, 3)), 2, 1)
    return compose.reshape(spectrum, (height, points, 2))
