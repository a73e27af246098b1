"""The ops that an ML Program has natively, as of iOS 15 unless noted.

Every input that Apple's exporter writes is written here too, defaults included: Core ML is
reported to reject a program that leaves one out.
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Node
from poolbuild.ir.sizes import Shape, Varying, count, fixed, fixed_shape, is_flexible
from poolbuild.ir.windows import Window
from poolbuild.passes.capabilities import PoolForms, has_flexible_pads
from poolbuild.writers.base import OpTable, has_constant_weights, is_float, is_number
from poolbuild.writers.coreml.forms import is_native_pad
from poolbuild.writers.mlpackage.program import Argument, Program
from poolbuild.writers.slicing import Bounds, slice_bounds

OPS: OpTable[Program] = OpTable()
POOLS = PoolForms(spatial_ranks=(1, 2, 3), lp_ranks=(1, 2))

_FLOAT_UNARY = (
    "ceil",
    "cos",
    "erf",
    "exp",
    "floor",
    "relu",
    "sigmoid",
    "sin",
    "softplus",
    "sqrt",
    "tanh",
)
_BINARY = {
    **{
        name: name
        for name in ("add", "sub", "mul", "equal", "greater", "greater_equal", "less", "less_equal")
    },
    "max": "maximum",
    "min": "minimum",
    "and": "logical_and",
    "or": "logical_or",
}
_SAMPLING = {
    "half_pixel": "UNALIGN_CORNERS",
    "align_corners": "STRICT_ALIGN_CORNERS",
    "asymmetric": "DEFAULT",
}


def _padding(windows: tuple[Window, ...]) -> dict[str, Argument]:
    if has_flexible_pads(windows):
        is_padded = any(window.is_padded for window in windows)
        return {"pad_type": "same" if is_padded else "valid", "pad": [0, 0] * len(windows)}
    pads = fixed_shape(pad for w in windows for pad in (w.pad_begin, w.pad_after))
    return {"pad_type": "custom" if any(pads) else "valid", "pad": pads}


def _gather_defaults(out: Program) -> dict[str, Argument]:
    return {
        "batch_dims": 0 if out.ios >= 16 else None,
        "validate_indices": False if out.ios >= 17 else None,
    }


def _with_open_sizes(shape: Shape) -> list[int]:
    return [-1 if isinstance(size, Varying) else size for size in shape]


def _bias(node: Node) -> Node | None:
    return node.inputs[2] if len(node.inputs) > 2 else None


@OPS.emits(ops.Pool)
def pool(out: Program, node: Node, op: ops.Pool) -> None:
    out.emit(
        node,
        {"max": "max_pool", "average": "avg_pool", "lp": "l2_pool"}[op.kind],
        x=node.inputs[0],
        kernel_sizes=[window.kernel for window in op.windows],
        strides=[window.stride for window in op.windows],
        ceil_mode=False,
        exclude_padding_from_average=not op.counts_padding if op.kind == "average" else None,
        **_padding(op.windows),
    )


@OPS.emits(ops.Unpool, when=lambda node, op: op.windows is None)
def unpool(out: Program, node: Node, op: ops.Unpool) -> None:
    rows = 1 if op.across_planes else fixed(count(node.shape[:2]))
    given, full = ((rows, fixed(count(x.shape)) // rows) for x in (node.inputs[0], node))
    dtype = out.dtype(node)
    placed = out.step(
        node,
        "scatter_along_axis",
        dtype,
        full,
        data=out.step(node, "fill", dtype, full, shape=full, value=0.0),
        updates=out.step(node, "reshape", dtype, given, x=node.inputs[0], shape=given),
        indices=out.step(node, "reshape", "int32", given, x=node.inputs[1], shape=given),
        axis=1,
        mode="update",
        validate_indices=False if out.ios >= 17 else None,
    )
    out.emit(node, "reshape", x=placed, shape=fixed_shape(node.shape))


def _is_native_conv(node: Node, op: ops.Conv) -> bool:
    is_plain_2d = len(op.windows) == 2 and all(window.dilation == 1 for window in op.windows)
    return POOLS.says_pads(op.windows) and (has_constant_weights(node) or is_plain_2d)


@OPS.emits(ops.Conv, when=_is_native_conv)
def conv(out: Program, node: Node, op: ops.Conv) -> None:
    out.emit(
        node,
        "conv",
        x=node.inputs[0],
        weight=node.inputs[1],
        bias=_bias(node),
        strides=[window.stride for window in op.windows],
        dilations=[window.dilation for window in op.windows],
        groups=op.groups,
        **_padding(op.windows),
    )


def _is_native_transposed(node: Node, op: ops.ConvTranspose) -> bool:
    is_plain = max(op.dilations) == 1 and min(op.pads_begin + op.pads_end) >= 0
    return is_plain and has_constant_weights(node)


@OPS.emits(ops.ConvTranspose, when=_is_native_transposed)
def conv_transpose(out: Program, node: Node, op: ops.ConvTranspose) -> None:
    pads = [pad for pair in zip(op.pads_begin, op.pads_end, strict=True) for pad in pair]
    out.emit(
        node,
        "conv_transpose",
        x=node.inputs[0],
        weight=node.inputs[1],
        bias=_bias(node),
        strides=op.strides,
        dilations=op.dilations,
        groups=op.groups,
        pad_type="custom" if any(pads) else "valid",
        pad=pads,
        output_shape=None if is_flexible(node.shape) else fixed_shape(node.shape),
    )


@OPS.emits(ops.Linear)
def linear(out: Program, node: Node, op: ops.Linear) -> None:
    bias = _bias(node) or compose.expand(compose.floats(0), node.shape[1:])
    out.emit(node, "linear", x=node.inputs[0], weight=node.inputs[1], bias=bias)


@OPS.emits(ops.MatMul)
def matmul(out: Program, node: Node, op: ops.MatMul) -> None:
    a, b = node.inputs
    out.emit(node, "matmul", x=a, y=b, transpose_x=False, transpose_y=False)


@OPS.emits(ops.Unary, _FLOAT_UNARY, when=is_float)
@OPS.emits(ops.Unary, ("abs", "sign", "not"))
def unary(out: Program, node: Node, op: ops.Unary) -> None:
    out.emit(node, "logical_not" if op.name == "not" else op.name, x=node.inputs[0])


@OPS.emits(ops.Unary, ("log",))
def log(out: Program, node: Node, op: ops.Unary) -> None:
    out.emit(node, "log", x=node.inputs[0], epsilon=1e-45)


@OPS.emits(ops.Unary, ("gelu",))
def gelu(out: Program, node: Node, op: ops.Unary) -> None:
    out.emit(node, "gelu", x=node.inputs[0], mode="EXACT")


@OPS.emits(ops.Binary, _BINARY)
@OPS.emits(ops.Binary, ("div", "pow"), when=is_float)
def binary(out: Program, node: Node, op: ops.Binary) -> None:
    op_type = {**_BINARY, "div": "real_div", "pow": "pow"}[op.name]
    out.emit(node, op_type, x=node.inputs[0], y=node.inputs[1])


@OPS.emits(ops.Where)
def where(out: Program, node: Node, op: ops.Where) -> None:
    out.emit(node, "select", cond=node.inputs[0], a=node.inputs[1], b=node.inputs[2])


@OPS.emits(ops.Cast)
def cast(out: Program, node: Node, op: ops.Cast) -> None:
    to = {"float": "fp32", "int": "int32", "bool": "bool"}[op.to]
    out.emit(node, "cast", x=node.inputs[0], dtype=to)


@OPS.emits(ops.Clip, when=lambda node, op: op.low < op.high)
def clip(out: Program, node: Node, op: ops.Clip) -> None:
    if (op.low, op.high) == (0, 6):
        out.emit(node, "relu6", x=node.inputs[0])
    else:
        out.emit(node, "clip", x=node.inputs[0], alpha=float(op.low), beta=float(op.high))


@OPS.emits(ops.LeakyRelu)
@OPS.emits(ops.Elu)
def with_alpha(out: Program, node: Node, op: ops.LeakyRelu | ops.Elu) -> None:
    out.emit(node, op.name, x=node.inputs[0], alpha=float(op.alpha))


@OPS.emits(ops.HardSigmoid)
def hard_sigmoid(out: Program, node: Node, op: ops.HardSigmoid) -> None:
    out.emit(node, "sigmoid_hard", x=node.inputs[0], alpha=float(op.alpha), beta=float(op.beta))


@OPS.emits(ops.PRelu, when=lambda node, op: node.rank == 4 and has_constant_weights(node))
def prelu(out: Program, node: Node, op: ops.PRelu) -> None:
    out.emit(node, "prelu", x=node.inputs[0], alpha=node.inputs[1])


@OPS.emits(ops.Softmax)
def softmax(out: Program, node: Node, op: ops.Softmax) -> None:
    out.emit(node, "softmax", x=node.inputs[0], axis=op.axis)


# Apple doesn't say where an even window is centred.
@OPS.emits(ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2)
def lrn(out: Program, node: Node, op: ops.Lrn) -> None:
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "k": float(op.bias)}
    out.emit(node, "local_response_norm", x=node.inputs[0], size=op.size, **numbers)


@OPS.emits(ops.Standardize, when=lambda node, op: node.rank == 4 and op.axes == (2, 3))
def instance_norm(out: Program, node: Node, op: ops.Standardize) -> None:
    out.emit(node, "instance_norm", x=node.inputs[0], epsilon=float(op.epsilon))


@OPS.emits(ops.Standardize, when=lambda node, op: op.axes == tuple(range(op.axes[0], node.rank)))
def layer_norm(out: Program, node: Node, op: ops.Standardize) -> None:
    out.emit(node, "layer_norm", x=node.inputs[0], axes=op.axes, epsilon=float(op.epsilon))


@OPS.emits(ops.Reduce)
def reduce(out: Program, node: Node, op: ops.Reduce) -> None:
    out.emit(node, op.name, x=node.inputs[0], axes=op.axes, keep_dims=True)


@OPS.emits(ops.ArgReduce)
def arg_reduce(out: Program, node: Node, op: ops.ArgReduce) -> None:
    dtype = "int32" if out.ios >= 17 else None
    out.emit(
        node,
        f"reduce_arg{op.function}",
        x=node.inputs[0],
        axis=op.axis,
        keep_dims=True,
        output_dtype=dtype,
    )


@OPS.emits(ops.Reshape)
def reshape(out: Program, node: Node, op: ops.Reshape) -> None:
    x = node.inputs[0]
    if not node.rank:
        out.emit(node, "squeeze", x=x, axes=list(range(x.rank)))
    elif not x.rank:
        out.emit(node, "expand_dims", x=x, axes=list(range(node.rank)))
    else:
        out.emit(node, "reshape", x=x, shape=_with_open_sizes(op.shape))


@OPS.emits(ops.Transpose)
def transpose(out: Program, node: Node, op: ops.Transpose) -> None:
    out.emit(node, "transpose", x=node.inputs[0], perm=op.perm)


@OPS.emits(ops.Concat, when=is_number)
def concat(out: Program, node: Node, op: ops.Concat) -> None:
    out.emit(node, "concat", values=node.inputs, axis=op.axis, interleave=False)


def _is_plainly_one_cell(axis: Bounds) -> bool:
    """Whether Core ML sees that from the bounds alone."""
    begin, end, step = axis
    if end is None:
        return begin == (-1 if step > 0 else 0)
    return (begin < 0) == (end < 0) == (step < 0) and len(range(begin, end, step)) == 1


@OPS.emits(ops.Slice, when=slice_bounds)
def slice_(out: Program, node: Node, op: ops.Slice) -> None:
    (x,), bounds = node.inputs, slice_bounds(node, op) or []
    arguments: dict[str, Argument] = {
        "x": x,
        "begin": [axis.begin for axis in bounds],
        "end": [axis.end or 0 for axis in bounds],
        "stride": [axis.step for axis in bounds],
        "begin_mask": [False] * node.rank,
        "end_mask": [axis.end is None for axis in bounds],
        "squeeze_mask": [False] * node.rank,
    }
    inferred = tuple(
        a if isinstance(a, Varying) and not _is_plainly_one_cell(axis) else b
        for a, b, axis in zip(x.shape, node.shape, bounds, strict=True)
    )
    if _with_open_sizes(inferred) == _with_open_sizes(node.shape):
        out.emit(node, "slice_by_index", **arguments)
        return
    # Core ML takes any other slice of a flexible axis to be flexible, until a size is stated.
    sliced = out.step(node, "slice_by_index", out.dtype(node), inferred, **arguments)
    out.emit(
        node, "slice_by_size", x=sliced, begin=[0] * node.rank, size=_with_open_sizes(node.shape)
    )


@OPS.emits(ops.Gather, when=is_number)
def gather(out: Program, node: Node, op: ops.Gather) -> None:
    out.emit(
        node,
        "gather",
        x=node.inputs[0],
        indices=node.inputs[1],
        axis=op.axis,
        **_gather_defaults(out),
    )


@OPS.emits(ops.Pad, when=lambda node, op: is_float(node, op) and is_native_pad(node, op))
def pad(out: Program, node: Node, op: ops.Pad) -> None:
    out.emit(
        node,
        "pad",
        x=node.inputs[0],
        pad=[amount for pair in op.pairs for amount in pair],
        mode="replicate" if op.mode == "edge" else op.mode,
        constant_val=float(op.value),
    )


@OPS.emits(ops.Tile)
def tile(out: Program, node: Node, op: ops.Tile) -> None:
    out.emit(node, "tile", x=node.inputs[0], reps=op.repeats)


@OPS.emits(ops.DepthToSpace, when=is_float)
def depth_to_space(out: Program, node: Node, op: ops.DepthToSpace) -> None:
    if op.mode == "DCR":
        out.emit(node, "depth_to_space", x=node.inputs[0], block_size=op.block)
    else:
        out.emit(node, "pixel_shuffle", x=node.inputs[0], upscale_factor=op.block)


@OPS.emits(ops.Resize, when=lambda node, op: _whole_factors(node, op, "repeat"))
def upsample_nearest(out: Program, node: Node, op: ops.Resize) -> None:
    out.emit(
        node, "upsample_nearest_neighbor", x=node.inputs[0], **_whole_factors(node, op, "repeat")
    )


def _is_fixed_bilinear(node: Node, op: ops.Resize) -> bool:
    return not is_flexible(node.shape[2:]) and op.common_form(node.inputs[0].shape) in _SAMPLING


@OPS.emits(ops.Resize, when=_is_fixed_bilinear)
def resize_bilinear(out: Program, node: Node, op: ops.Resize) -> None:
    out.emit(
        node,
        "resize_bilinear",
        x=node.inputs[0],
        target_size_height=fixed(node.shape[2]),
        target_size_width=fixed(node.shape[3]),
        sampling_mode=_SAMPLING[op.common_form(node.inputs[0].shape) or ""],
    )


@OPS.emits(
    ops.Resize, when=lambda node, op: _whole_factors(node, op, "half_pixel", "align_corners")
)
def upsample_bilinear(out: Program, node: Node, op: ops.Resize) -> None:
    aligns = op.common_form(node.inputs[0].shape) == "align_corners"
    factors = _whole_factors(node, op, "half_pixel", "align_corners")
    centres = {"half_pixel_centers": not aligns} if out.ios >= 16 else {}
    out.emit(
        node, "upsample_bilinear", x=node.inputs[0], align_corners=aligns, **centres, **factors
    )


def _whole_factors(node: Node, op: ops.Resize, *forms: str) -> dict[str, int]:
    factors = op.whole_factors(node.inputs[0].shape)
    if not factors or op.common_form(node.inputs[0].shape) not in forms:
        return {}
    return {"scale_factor_height": factors[2], "scale_factor_width": factors[3]}


@OPS.emits(ops.SizeOf)
def size_of(out: Program, node: Node, op: ops.SizeOf) -> None:
    (x,) = node.inputs
    shape = out.step(node, "shape", "int32", (x.rank,), x=out.vars[x])
    out.emit(node, "gather", x=shape, indices=[op.axis], axis=0, **_gather_defaults(out))


@OPS.emits(ops.DynamicReshape)
def dynamic_reshape(out: Program, node: Node, op: ops.DynamicReshape) -> None:
    out.emit(node, "reshape", x=node.inputs[0], shape=node.inputs[1])


@OPS.emits(ops.DynamicSlice)
def dynamic_slice(out: Program, node: Node, op: ops.DynamicSlice) -> None:
    masks = dict.fromkeys(("begin_mask", "squeeze_mask"), (False,) * node.rank)
    masks["end_mask"] = tuple(a == b for a, b in zip(node.shape, node.inputs[0].shape, strict=True))
    bounds: dict[str, Argument] = {
        "begin": op.starts,
        "end": node.inputs[1],
        "stride": [1] * node.rank,
    }
    out.emit(node, "slice_by_index", x=node.inputs[0], **bounds, **masks)


# From iOS 17.
@OPS.emits(ops.DynamicResize)
def dynamic_resize(out: Program, node: Node, op: ops.DynamicResize) -> None:
    out.emit(
        node,
        "resize",
        x=node.inputs[0],
        shape=node.inputs[1],
        resized_dims=out.unsigned("resized_dims", 2),
        interpolation_mode="LINEAR",
        sampling_mode=_SAMPLING[op.form],
    )
