"""An op's bounds hold every value that it gives. Guards and widths are left out on their word."""

import itertools

import numpy as np
import pytest

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.intervals import Range
from poolbuild.ir.nodes import apply, placeholder
from poolbuild.ir.ops.functions import BINARY, UNARY
from poolbuild.ir.ranges import CERTAIN, Ranges
from poolbuild.ir.running import evaluated

ENDS = {"float32": [-np.inf, -7.5, -1, 0, 0.25, 2, np.inf], "int32": [-9, -4, -1, 0, 1, 6]}
FLOAT_OPS = [ops.Clip(-1, 1), ops.Elu(0.5), ops.Elu(-2), ops.HardSigmoid(0.2, 0.5)]
FLOAT_OPS += [ops.LeakyRelu(0.1), ops.LeakyRelu(-3)]
CASES = [(op, 1, "float32") for op in FLOAT_OPS] + [
    (kind(name), operands, dtype)
    for kind, table, operands in ((ops.Unary, UNARY, 1), (ops.Binary, BINARY, 2))
    for name, function in table.items()
    for dtype, elements in (("float32", "float"), ("int32", "int"))
    if elements in function.takes
]


def assert_within_bounds(node, values):
    ranges = Ranges(Graph([], []), CERTAIN)
    for source, given in zip(node.inputs, values, strict=True):
        ranges.assume(source, Range(given.min().item(), given.max().item()))
    low, high, has_nan = ranges[node]
    results = evaluated(node, values).astype(float)
    numbers, case = results[~np.isnan(results)], [ranges[x] for x in node.inputs]
    assert has_nan or numbers.size == results.size, case
    assert ((numbers >= low) | np.isclose(numbers, low)).all(), case
    assert ((numbers <= high) | np.isclose(numbers, high)).all(), case


@pytest.mark.parametrize(("op", "operands", "dtype"), CASES, ids=lambda x: getattr(x, "name", x))
def test_an_elementwise_op_stays_within_its_bounds(op, operands, dtype):
    ends = ENDS[dtype]
    spans = [ends[a : b + 1] for a in range(len(ends)) for b in range(a, len(ends))]
    node = apply(op, *(placeholder((1,), dtype) for _ in range(operands)))
    for chosen in itertools.product(spans, repeat=operands):
        if dtype == "int32" and op.name in ("div", "floor_div", "mod") and 0 in chosen[1]:
            continue
        assert_within_bounds(node, [x.astype(dtype) for x in np.meshgrid(*chosen)])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_resize_of_an_edge_stays_within_its_bounds(mode):
    op = ops.Resize(mode, (12,), (None,), "half_pixel")
    assert_within_bounds(apply(op, placeholder((4,))), [np.array([0, 0, 1, 1], np.float32)])
