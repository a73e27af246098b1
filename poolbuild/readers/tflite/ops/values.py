"""Ops that make a tensor from sizes and a few numbers."""

from __future__ import annotations

from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import axis_of, broadcast, mismatch
from poolbuild.readers.common.arithmetic import chosen
from poolbuild.readers.common.data_sizes import run_time_shape
from poolbuild.readers.common.noise import drawn
from poolbuild.readers.common.parameters import sizes_in
from poolbuild.readers.common.shapes import range_of
from poolbuild.readers.tflite.registry import Call, reads


@reads("SHAPE", reading="integers")
def shape(call: Call, x: Node) -> Node:
    return compose.size_vector(x.shape)


@reads("RANK", reading="integers")
def rank(call: Call, x: Node) -> Node:
    return compose.size_scalar(x.rank)


@reads("BROADCAST_ARGS")
def broadcast_shape(call: Call, a: Node, b: Node) -> Node:
    return compose.size_vector(broadcast(sizes_in(a), sizes_in(b)))


@reads("FILL")
def fill(call: Call, sizes: Node, value: Node) -> Node:
    return compose.expand(compose.reshape(value, ()), run_time_shape(call, sizes))


@reads("ZEROS_LIKE")
def zeros_like(call: Call, x: Node) -> Node:
    return compose.expand(x.operand(0), x.shape)


@reads("RANGE")
def range_(call: Call, start: Node, limit: Node, delta: Node) -> Node:
    if not start.dtype == limit.dtype == delta.dtype or start.kind == "bool":
        raise mismatch(f"it runs from {start.dtype} to {limit.dtype} in steps of {delta.dtype}")
    return range_of(call, start, limit, delta)


@reads("ONE_HOT")
def one_hot(call: Call, indices: Node, depth: Node, on: Node, off: Node) -> Node:
    axis = axis_of(call.option("axis"), indices.rank + 1)
    (size,) = run_time_shape(call, compose.reshape(depth, (1,)))
    spread = compose.stack([compose.cast(indices, "int64")], axis)
    places = compose.along_axis(compose.arange(size), axis, spread.rank)
    values = (compose.reshape(x, ()) for x in (on, off))
    return chosen(call, compose.binary("equal", spread, places), *values)


@reads("BUCKETIZE")
def bucketize(call: Call, x: Node) -> Node:
    edges, numbers = compose.floats(call.options.get("boundaries", ())), compose.cast(x, "float32")
    if edges.shape == (0,):
        return compose.expand(compose.size_scalar(0), x.shape)
    is_past = compose.binary("greater_equal", compose.stack([numbers], x.rank), edges)
    passed = compose.reduce("sum", compose.cast(is_past, "int32"), [x.rank], keep=False)
    return compose.precise(passed, x)


@reads("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(call: Call, sizes: Node) -> Node:
    shape, seed = run_time_shape(call, sizes), float(call.option("seed")) or None
    return drawn(call, "uniform" if call.type == "RANDOM_UNIFORM" else "normal", shape, seed)
