"""The resolver and every pooling rewrite, against plain loops."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port, claimed
from poolbuild.ir.nodes import Layer, Origin, apply, placeholder
from poolbuild.ir.running import run_graph
from poolbuild.ir.sizes import ranging, substituted, symbols_in
from poolbuild.ir.windows import slide
from poolbuild.passes.lower.capabilities import Capabilities, PoolForms
from poolbuild.passes.lower.lowering import lower

LOWEST = float(np.finfo("f").min)
AXES = st.tuples(
    st.integers(1, 9),  # size
    st.integers(1, 4),  # kernel
    st.integers(1, 4),  # stride
    st.sampled_from([1, 1, 2, 3]),  # dilation
    st.tuples(st.sampled_from([0, 0, 1, 2, 5]), st.sampled_from([0, 0, 1, 2, 5])),
)
ROUNDINGS = st.sampled_from(["down", "up", "up-keep"])
FORMS = {
    "everything": PoolForms((1, 2, 3), dilation=True, lp_ranks=(1, 2, 3), any_whole_p=True),
    "no dilation": PoolForms((1, 2, 3), lp_ranks=(1, 2)),
    "2-D, by convolving": PoolForms((2,), counts_padding=False, averages_by_convolving=True),
    "2-D, SAME or VALID": PoolForms((2,), explicit_pads=False, counts_padding=False),
}


def window_starts(size, kernel, stride, dilation, pads, rounding):
    """Step a window along the axis until the rounding rule says to stop."""
    span, starts, at = (kernel - 1) * dilation + 1, [], -pads[0]
    while at + span <= size + pads[1]:
        starts.append(at)
        at += stride
    if rounding != "down" and at - stride + span < size + pads[1]:
        starts.append(at)
    if rounding == "up" and starts and starts[-1] >= size:
        starts.pop()
    return starts


def loop(x, axes, rounding, kind, divisor="input", p=2):
    """The pooled values, and the flat position in its plane of each first maximum."""
    starts = [window_starts(*axis, rounding) for axis in axes]
    values = np.zeros((*x.shape[:2], *map(len, starts)))
    places = np.full(values.shape, -1)
    for index in np.ndindex(values.shape):
        spans = [
            [s[i] + cell * a[3] for cell in range(a[1])]
            for s, i, a in zip(starts, index[2:], axes, strict=True)
        ]
        cells = list(itertools.product(*spans))
        real = [c for c in cells if all(0 <= at < a[0] for at, a in zip(c, axes, strict=True))]
        declared = [
            c for c in cells if all(at < a[0] + a[4][1] for at, a in zip(c, axes, strict=True))
        ]
        held = [float(x[index[:2] + cell]) for cell in real]
        if kind == "max":
            values[index] = max(held, default=LOWEST)
            places[index] = np.ravel_multi_index(real[np.argmax(held)], x.shape[2:]) if held else -1
        elif kind == "lp":
            values[index] = sum(abs(value) ** p for value in held) ** (1 / p)
        else:
            values[index] = sum(held) / max(len(declared if divisor == "padded" else real), 1)
    return values, places


def resolved(axes, rounding):
    assume(all(window_starts(*axis, rounding) for axis in axes))
    return tuple(slide(*axis, rounding) for axis in axes)


def sample(shape, all_negative):
    return np.random.default_rng(0).integers(-9, 0 if all_negative else 9, shape).astype("f")


def lowered(x, result, forms):
    """For a target with those pools and no op for indices."""
    result = claimed(result, Origin(Layer(1, "pool", "Pool")))
    has = lambda node: not isinstance(node.op, ops.MaxIndices | ops.Unpool)  # noqa: E731
    graph = Graph([Port("x", x)], [Port("y", result)])
    graph = lower(graph, Capabilities("test", has, forms, 5, flexible=True))
    assert all(forms.says(node.op) for node in graph.nodes if isinstance(node.op, ops.Pool))
    return graph


def run(graph, x):
    return run_graph(graph, {"x": x})["y"]


@settings(max_examples=1000)
@given(AXES, ROUNDINGS)
def test_resolver_places_every_window(axis, rounding):
    starts = window_starts(*axis, rounding)
    if not starts:
        with pytest.raises(ModelError, match="doesn't fit"):
            slide(*axis, rounding)
        return
    w = slide(*axis, rounding)
    assert w.positions()[:, 0].tolist() == starts
    assert w.overhang == max(starts[-1] + w.span - w.size - axis[4][1], 0)
    assert (w.pad_begin + w.size + w.pad_after - w.span) // w.stride + 1 == len(starts)


@pytest.mark.parametrize("forms", FORMS)
@settings(max_examples=150)
@given(
    st.lists(AXES, min_size=1, max_size=3),
    ROUNDINGS,
    st.sampled_from(
        [
            ("max",),
            ("average", "input"),
            ("average", "padded"),
            *(("lp", "input", p) for p in (1, 2, 3)),
        ]
    ),
    st.booleans(),
)
def test_rewritten_pool_equals_the_loop(forms, axes, rounding, how, all_negative):
    windows = resolved(axes, rounding)
    assume(math.prod(w.output * w.kernel for w in windows) < 3000)
    given_x = sample((2, 2, *(axis[0] for axis in axes)), all_negative)
    x = placeholder(given_x.shape)
    pool = apply(ops.Pool(how[0], windows, *how[1:]), x)
    expected, _ = loop(given_x, axes, rounding, *how)
    np.testing.assert_allclose(pool.op.evaluate([given_x]), expected, 1e-5, 1e-5)
    np.testing.assert_allclose(run(lowered(x, pool, FORMS[forms]), given_x), expected, 1e-5, 1e-5)


@settings(max_examples=150)
@given(
    st.lists(AXES, min_size=1, max_size=2), ROUNDINGS, st.booleans(), st.booleans(), st.booleans()
)
def test_rewritten_indices_and_unpooling_equal_the_loop(
    axes, rounding, across, knows_windows, all_negative
):
    windows = resolved(axes, rounding)
    given_x = sample((2, 2, *(axis[0] for axis in axes)), all_negative)
    _, places = loop(given_x, axes, rounding, "max")
    offsets = np.arange(4).reshape((2, 2) + (1,) * len(axes)) * given_x[0, 0].size * across
    x = placeholder(given_x.shape)
    indices = apply(ops.MaxIndices(windows, across), x)
    found = run(lowered(x, indices, FORMS["no dilation"]), given_x)
    np.testing.assert_array_equal(found, np.where(places < 0, -1, places + offsets))

    # Every window brings another value, so that it shows which one wins a shared cell.
    values = np.arange(1, places.size + 1, dtype="f").reshape(places.shape)
    expected = np.zeros_like(given_x)
    for index in zip(*np.nonzero(places >= 0), strict=True):
        expected[index[:2]].flat[places[index]] = values[index]
    op = ops.Unpool(given_x.shape[2:], across, windows if knows_windows else None)
    unpooled = apply(op, x.operand(values), indices)
    np.testing.assert_array_equal(
        run(lowered(x, unpooled, FORMS["no dilation"]), given_x), expected
    )


@settings(max_examples=300)
@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 4), st.integers(0, 4))
def test_one_overhang_rounds_up_at_every_size(kernel, stride, before, after):
    assume(max(before, after) < kernel)
    window = slide(ranging("n", 5, 39), kernel, stride, 1, (before, after), "up")
    assert isinstance(window.overhang, int)
    (n,) = symbols_in([window.size])
    for size in range(5, 40):
        output = substituted(window.output, {n: size})
        starts = window_starts(size, kernel, stride, 1, (before, after), "up")
        assert output == len(starts) == (before + size + window.pad_after - kernel) // stride + 1
