"""Discrete Fourier transforms as products with matrices, which every target runs well.

A signal is [..., points, parts], with one part if it is real and two if it is complex.
"""

from __future__ import annotations

import math

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Size, count, fixed, largest
from poolbuild.ir.tensors import Array, check_size

# A matrix grows as the square of the length. Beyond this, a transform is done in two short ones.
_LONGEST_PRODUCT = 1024
_LONGEST_FLEXIBLE = 1 << 19


def fourier_transform(x: Node, points: Size, *, is_inverse: bool, is_one_sided: bool) -> Node:
    """The signal is cut or padded to fit. One side is the first half of a real one's spectrum."""
    *leading, given, parts = x.shape
    half = points // 2 + 1
    taken = half if is_one_sided and is_inverse else points
    rows = compose.reshape(x, (count(leading), given, parts))
    rows = compose.pad_axis(rows, 1, (0, taken - given))
    # What the result keeps, of its points and of its parts.
    kept = (points, 2) if not is_one_sided else (points, 1) if is_inverse else (half, 2)
    if isinstance(points, int):
        result = _of_one_length(rows, points, (fixed(kept[0]), kept[1]), is_inverse=is_inverse)
    else:
        result = _of_any_length(rows, points, kept, is_inverse=is_inverse)
    return compose.reshape(result, (*leading, *kept))


def _of_one_length(rows: Node, points: int, kept: tuple[int, int], *, is_inverse: bool) -> Node:
    taken = fixed(rows.shape[1])
    weights = np.full(taken, 1 / points if is_inverse else 1.0)
    if taken < points:
        # Each bin also stands for its mirror image, if it has one.
        weights[1 : (points + 1) // 2] *= 2
    sign = 1 if is_inverse else -1
    factor = next(n for n in range(math.isqrt(points), 0, -1) if points % n == 0)
    if points <= _LONGEST_PRODUCT or factor == 1:
        return _product(rows, _turns(kept[0], taken, sign * points) * weights, kept[1])
    weighted = compose.pad_axis(rows * weights[None, :, None], 1, (0, points - taken))
    return compose.crop(_in_two_steps(weighted, factor, sign), (0, 0, 0), (rows.shape[0], *kept))


def _of_any_length(rows: Node, points: Size, kept: tuple[Size, int], *, is_inverse: bool) -> Node:
    """The angles are worked out as the model runs. Integers count them, so that none drifts."""
    height, taken, parts = rows.shape
    if largest(points) > _LONGEST_FLEXIBLE:
        raise UnsupportedError(
            f"it transforms a flexible axis that can be longer than {_LONGEST_FLEXIBLE:,}",
            "give that axis a shorter range, or one size",
        )
    places = compose.arange(taken)
    if taken != points:
        # Each bin also stands for its mirror image, if it has one.
        copies = compose.holds("greater", places * 2 % points, 0) + 1
        rows = rows * compose.along_axis(copies, 1, 3)
    rows, sign = (rows / points, 1) if is_inverse else (rows, -1)
    if largest(points) > _LONGEST_PRODUCT:
        whole = compose.pad_axis(rows, 1, (0, points - taken))
        return compose.crop(_by_chirps(whole, sign), (0, 0, 0), (height, *kept))
    steps = compose.along_axis(places, 0, 4) * compose.along_axis(compose.arange(kept[0]), 2, 4)
    # As [input point, input part, output point, output part]. A sine is a cosine, a quarter turned.
    quarters = np.subtract.outer(np.arange(fixed(parts)), np.arange(kept[1]))[None, :, None]
    matrix = compose.unary("cos", _angles(steps % points, points, sign) + quarters * (np.pi / 2))
    return apply(ops.MatMul(), compose.flatten(rows, 1), compose.flatten(matrix, 2))


def _angles(steps: Node, period: Size, sign: int) -> Node:
    return compose.cast(steps, "float32") / period * (sign * 2 * np.pi)


def _by_chirps(rows: Node, sign: int) -> Node:
    """Bluestein's method: a transform of any length is a convolution, done at one fixed length."""
    points = rows.shape[1]
    length = 1 << (2 * largest(points) - 2).bit_length()

    def chirp(n: Node) -> Node:
        """exp(sign pi i n n / points). The square is taken in parts, which fit 32 bits."""
        period = 2 * points
        angles = _angles((n * (n // 256) % period * 256 + n * (n % 256)) % period, period, sign)
        parts = [compose.unary(function, angles) for function in ("cos", "sin")]
        return compose.with_rank(compose.stack(parts, 1), 3)

    def transformed(x: Node, *, is_inverse: bool = False) -> Node:
        return fourier_transform(x, length, is_inverse=is_inverse, is_one_sided=False)

    around, turns = compose.arange_at_run_time(length), chirp(compose.arange(points))
    kernel = chirp(compose.binary("min", around, length - around)) * np.array([1, -1])
    signal = rows * turns if rows.shape[2] == 1 else _times(rows, turns)
    convolved = transformed(_times(transformed(signal), transformed(kernel)), is_inverse=True)
    return _times(compose.narrow(convolved, 1, 0, points), turns)


def _times(a: Node, b: Node) -> Node:
    """Complex numbers, with their two parts along the last axis."""
    (p, q), (r, s) = (compose.split(x, x.rank - 1, [1, 1]) for x in (a, b))
    return compose.concat([p * r - q * s, p * s + q * r], a.rank - 1)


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
    twiddles = _turns(short, long, sign * fixed(points))[None]
    turned = _times(table, compose.floats(np.stack([twiddles.real, twiddles.imag], -1)))
    spectrum = compose.move_axis(down_columns(turned), 2, 1)
    return compose.reshape(spectrum, (height, points, 2))
