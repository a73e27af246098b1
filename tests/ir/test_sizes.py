"""The size algebra and its prover, against plain integers."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from poolbuild.errors import ModelError
from poolbuild.ir.sizes import (
    Symbolic,
    default,
    is_positive,
    largest,
    maximum,
    minimum,
    one_of,
    ranging,
    shape_at,
    smallest,
    solve,
    substituted,
    symbols_in,
)
from poolbuild.ir.sizes import bounds as prover

# Each axis as a size, and as the plain integers that it stands for.
AXES = {
    "n": (ranging("n", 1, 75), range(1, 76)),
    "m": (ranging("m", 5, 41, 4), range(5, 42, 4)),
    "k": (one_of("k", [7, 2, 12]), [7, 2, 12]),
}
GRID = dict(zip(AXES, np.meshgrid(*(np.array(v, object) for _, v in AXES.values())), strict=True))
SYMBOLIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "max": maximum,
    "min": minimum,
    ">": lambda a, b: is_positive(a - b),
}
PLAIN = SYMBOLIC | {"max": np.maximum, "min": np.minimum, ">": lambda a, b: (a > b) * 1}

LEAVES = st.sampled_from(["n", "n", "m", "k"]) | st.integers(-9, 40)
DIVISORS = st.sampled_from([2, 2, 3, 4, 5, 8, -2, -3, "m", "k"])
FORMULAS = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "max", "min", ">"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, DIVISORS)
    ),
    max_leaves=7,
)


def computed(formula, axes, functions):
    if isinstance(formula, tuple):
        return functions[formula[0]](*(computed(f, axes, functions) for f in formula[1:]))
    return axes.get(formula, formula)


def both(formula):
    size = computed(formula, {name: size for name, (size, _) in AXES.items()}, SYMBOLIC)
    return size, computed(formula, GRID, PLAIN) + 0 * GRID["n"]


@settings(max_examples=600)
@given(FORMULAS, st.integers(0, GRID["n"].size - 1))
def test_values_and_bounds_are_those_of_plain_integers(formula, point):
    size, values = both(formula)
    assert (smallest(size), largest(size)) == (values.min(), values.max())
    assert isinstance(size, Symbolic) == (values.min() != values.max())
    assert default(size) == values.flat[0]
    binding = solve([size for size, _ in AXES.values()], [v.flat[point] for v in GRID.values()])
    assert substituted(size, binding) == values.flat[point]


@settings(max_examples=400)
@given(FORMULAS)
def test_the_prover_is_sound_where_it_cannot_try_every_size(formula):
    size, values = both(formula)
    assume(isinstance(size, Symbolic))
    low, high = prover._relaxed(size.polynomial, 6)
    assert low <= values.min() and values.max() <= high


@settings(max_examples=300)
@given(FORMULAS, FORMULAS, st.integers(2, 5))
def test_sizes_are_equal_exactly_when_all_their_values_are(first, second, parts):
    (a, a_values), (b, b_values) = both(first), both(second)
    assert (a == b) == (a_values == b_values).all()
    # Hermite's identity spells the same size in a way that no rule of the algebra undoes.
    again = sum((a + shift) // parts for shift in range(parts))
    assert again == a and hash(again) == hash(a)
    assert maximum(a, b) + minimum(b, a) == a + b


def test_sizes_that_differ_at_one_point_of_a_wide_range_are_not_equal():
    n = ranging("n", 1, 10**9)
    spike = is_positive(n - 123_456) - is_positive(n - 123_457)
    assert n + spike != n
    assert isinstance(spike, Symbolic)


def test_the_facts_that_networks_need_hold_over_any_range():
    height, width = ranging("h", 32, 2**30, 32), ranging("w", 33, 2**30)
    past, length = ranging("past", 1, 2**20), ranging("length", 1, 2**20)
    strided, odd = height, width
    for _ in range(5):
        strided, odd = (strided - 1) // 2 + 1, -(-odd // 2)
    assert strided * 32 == height
    assert odd == (width + 31) // 32
    assert (smallest(odd * 32 - width), largest(odd * 32 - width)) == (0, 31)
    assert (height - 2) * (width - 2) * 6 // (width - 2) == height * 6 - 12
    assert past + length - length == past
    window = minimum(past + length, 128)
    assert (smallest(window), largest(window)) == (2, 128)
    assert (smallest(window % 2), largest(window % 2)) == (0, 1)


def test_different_names_are_independent():
    n, m = ranging("n", 1, 8), ranging("m", 1, 8)
    assert n != m and n == ranging("n", 1, 8)
    assert (smallest(m // n), largest(m // n)) == (0, 8)


def test_a_divisor_that_may_be_zero_is_refused():
    with pytest.raises(ModelError, match="may be zero"):
        12 // (ranging("n", 1, 8) - 3)


def test_solving_accepts_only_the_sizes_that_were_declared():
    past, length = ranging("past", 2, 8, 2), one_of("length", [3, 1])
    sizes = [past + length, length, 5]
    accepted = [
        actual
        for actual in itertools.product(range(13), range(5), (5, 6))
        if (binding := solve(sizes, actual)) is not None and shape_at(sizes, binding) == actual
    ]
    assert accepted == sorted((p + n, n, 5) for p in (2, 4, 6, 8) for n in (1, 3))
    assert [symbol.name for symbol in symbols_in(sizes)] == ["length", "past"]
