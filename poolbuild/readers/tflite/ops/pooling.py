"""Pools, and MediaPipe's pair of a max pool that gives positions and its opposite."""

from __future__ import annotations

from poolbuild.errors import UnsupportedError
from poolbuild.ir import causes, compose, ops
from poolbuild.ir.graph import walk
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.pooling import PoolKind
from poolbuild.ir.sizes import fixed_shape
from poolbuild.ir.windows import Window, slide
from poolbuild.readers import pool_layers
from poolbuild.readers.tflite.images import (
    channels_first,
    channels_last,
    padding_of,
    per_axis,
    windows_of,
    with_struct_options,
)
from poolbuild.readers.tflite.registry import Call, reads

_KINDS: dict[str, PoolKind] = {"AVERAGE_POOL_2D": "average", "MAX_POOL_2D": "max"}
_STRUCT = ("stride_w", "stride_h", "filter_width", "filter_height", "fused_activation_function")
# MediaPipe adds this to each position, so that cutting it to an integer is safe.
_POSITION_MARGIN = 0.1


def _kernel(call: Call) -> tuple[int, int]:
    return call.option("filter_height"), call.option("filter_width")


def _declared(call: Call) -> pool_layers.Declared:
    return {"op": call.type, **call.options, "padding": padding_of(call)}


@reads(*_KINDS, "L2_POOL_2D", reading="moved")
def pool(call: Call, x: Node) -> Node:
    """Padding is never counted. A kernel on levels takes no notice of its result's scale."""
    x = channels_first(x)
    windows = windows_of(call, x, _kernel(call))
    op = ops.Pool(_KINDS.get(call.type, "lp"), windows)
    resolved = {**op.params(), "activation": call.activation}
    if op.kind == "lp":
        # It is the root of the mean square, where an Lp pool has that of the sum.
        mean = apply(ops.Pool("average", windows), x * x)
        pooled = compose.precise(compose.unary("sqrt", mean), x, cause=causes.SQUARES)
        resolved["divisor"] = "input"
    else:
        pooled = apply(op, x)
    if (scales := call.scales(0)) and scales.pair:
        dtype = call.input(0).type
        resolved |= dict(zip(("scale", "zero_point"), scales.pair, strict=True))
        if op.kind == "average":
            resolved["rounding"] = "half_up" if dtype == "uint8" else "half_away_from_zero"
            if _has_ties(op):
                # Levels of 16 bits have no grid, but their ties go the same way as in 8.
                grid = Grid(*scales.pair, "uint8" if dtype == "uint8" else "int8")
                pooled = apply(ops.BreakTies(grid, op.cells), pooled)
    pooled = call.activated(pooled)
    pool_layers.record(call.step, op.kind, [x], [pooled], resolved, _declared(call))
    return channels_last(pooled)


def _has_ties(op: ops.Pool) -> bool:
    """Only the mean of an even number of levels can lie halfway between two."""
    return op.cells % 2 == 0 or any(window.is_padded for window in op.windows)


def _corners(windows: tuple[Window, ...]) -> tuple[Node, Node]:
    """The row and the column at which each window starts."""
    rows, columns = (
        compose.along_axis(compose.arange(w.output) * w.stride - w.pad_begin, axis, 4)
        for axis, w in enumerate(windows, 2)
    )
    return rows, columns


@reads("MaxPoolingWithArgmax2D", custom=True)
def max_with_positions(call: Call, x: Node) -> list[Node]:
    """A position counts row by row within its window, and is a float."""
    call, x = with_struct_options(call, *_STRUCT), channels_first(x)
    windows, (_, width) = windows_of(call, x, _kernel(call)), fixed_shape(x.shape[2:])
    op = ops.Pool("max", windows)
    places, (top, left) = apply(ops.MaxIndices(windows, across_planes=False), x), _corners(windows)
    within = (places // width - top) * windows[1].kernel + (places % width - left)
    positions = compose.precise(compose.cast(within, "float32") + _POSITION_MARGIN, x)
    results = [call.activated(apply(op, x)), positions]
    resolved = {**op.params(), "activation": call.activation, "indices": "row_major, by window"}
    pool_layers.record(call.step, "max", [x], results, resolved, _declared(call))
    return list(map(channels_last, results))


@reads("MaxUnpooling2D", custom=True)
def unpool(call: Call, x: Node, positions: Node) -> Node:
    if positions.kind != "float":
        raise UnsupportedError(
            "its positions are integers, so it is TensorFlow Addons' op and not MediaPipe's",
            "convert the model with a scatter in its place",
        )
    call, x, positions = with_struct_options(call, *_STRUCT), *map(channels_first, (x, positions))
    kernel, (rows, columns) = _kernel(call), fixed_shape(x.shape[2:])
    if kernel != per_axis(call, "stride_{}") or min(kernel) < 1:
        raise UnsupportedError("its windows overlap or leave gaps", "make its strides its kernel")
    sizes = rows * kernel[0], columns * kernel[1]
    windows = tuple(map(slide, sizes, kernel, kernel))
    places = _found_by(positions, windows)
    if places is None:
        within, (top, left) = compose.cast(positions, "int64"), _corners(windows)
        places = (within // kernel[1] + top) * sizes[1] + (within % kernel[1] + left)
    unpooled = pool_layers.add_unpool(
        call.step, x, places, sizes, _declared(call), across_planes=False
    )
    return channels_last(unpooled)


def _found_by(positions: Node, windows: tuple[Window, ...]) -> Node | None:
    """Their places in the whole plane, if they come straight from a pool with these windows."""
    if not positions.layer or positions.layer.type != "MaxPoolingWithArgmax2D":
        return None
    steps = walk([positions], stop=lambda node: node.layer != positions.layer)
    return next((x for x in steps if x.op == ops.MaxIndices(windows, across_planes=False)), None)
