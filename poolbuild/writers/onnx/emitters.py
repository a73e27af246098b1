"""The ops that we write natively, at opset 19."""

from __future__ import annotations

from typing import Any

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Node
from poolbuild.ir.ops.base import along_channels
from poolbuild.ir.sizes import Varying, count, fixed, fixed_shape, is_flexible, smallest
from poolbuild.ir.windows import Window
from poolbuild.passes.capabilities import PoolForms, has_flexible_pads
from poolbuild.writers.base import OpTable, has_constant_weights, is_float, is_number
from poolbuild.writers.onnx.builder import DTYPES, ELEMENT_CODES, GraphBuilder, ints
from poolbuild.writers.slicing import slice_bounds

OPSET = 19
OPS: OpTable[GraphBuilder] = OpTable()
POOLS = PoolForms((1, 2, 3), dilation=True, lp_ranks=(1, 2, 3), any_whole_p=True)

_FLOAT_UNARY = "ceil cos erf exp floor hard_swish log relu round sigmoid sin softplus sqrt tanh"
_RENAMED = {"greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual", "matmul": "MatMul"}


def _op_type(op: ops.Op) -> str:
    return _RENAMED.get(op.name) or op.name.title().replace("_", "")


def _geometry(windows: tuple[Window, ...]) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
    }
    if any(window.is_dilated for window in windows):
        attributes["dilations"] = [window.dilation for window in windows]
    if not has_flexible_pads(windows):
        attributes["pads"] = [w.pad_begin for w in windows] + [w.pad_after for w in windows]
    elif any(window.is_padded for window in windows):
        attributes["auto_pad"] = "SAME_UPPER"
    return attributes


@OPS.emits(ops.Pool)
def pool(out: GraphBuilder, node: Node, op: ops.Pool) -> None:
    attributes = _geometry(op.windows)
    key = (node.inputs[0], op.windows)
    if op.kind == "max" and key in out.max_pools and node not in out.output_names:
        out.names[node] = out.max_pools[key]["output"][0]
        return
    if op.kind == "average":
        attributes["count_include_pad"] = op.counts_padding
    elif op.kind == "lp":
        attributes["p"] = int(op.p)
    out.emit(node, _op_type(op), node.inputs[0], **attributes)
    if op.kind == "max":
        out.max_pools[key] = out.nodes[-1]


def _has_native_indices(node: Node, op: ops.MaxIndices) -> bool:
    return op.across_planes and not op.column_major and POOLS.says(ops.Pool("max", op.windows))


@OPS.emits(ops.MaxIndices, when=_has_native_indices)
def max_indices(out: GraphBuilder, node: Node, op: ops.MaxIndices) -> None:
    key = (node.inputs[0], op.windows)
    if key not in out.max_pools or len(out.max_pools[key]["output"]) > 1:
        out.step(node, "MaxPool", node.inputs[0], **_geometry(op.windows))
        out.max_pools[key] = out.nodes[-1]
    out.max_pools[key]["output"].append(out.name(node))


# Runtimes read MaxUnpool's indices differently once it has an output shape. A scatter is plain.
@OPS.emits(ops.Unpool, when=lambda node, op: not any(w.has_empty_windows for w in op.windows or ()))
def unpool(out: GraphBuilder, node: Node, op: ops.Unpool) -> None:
    rows = 1 if op.across_planes else fixed(count(node.shape[:2]))
    zeros = out.step(node, "ConstantOfShape", ints((rows, fixed(count(node.shape)) // rows)))
    values, indices = (out.step(node, "Reshape", x, ints((rows, -1))) for x in node.inputs)
    placed = out.step(node, "ScatterElements", zeros, indices, values, axis=1)
    out.emit(node, "Reshape", placed, ints(node.shape))


@OPS.emits(ops.RoiAlign)
def roi_align(out: GraphBuilder, node: Node, op: ops.RoiAlign) -> None:
    out.emit(
        node,
        "RoiAlign",
        *node.inputs,
        coordinate_transformation_mode="half_pixel" if op.half_pixel else "output_half_pixel",
        mode="max" if op.mode == "max" else "avg",
        output_height=op.bins[0],
        output_width=op.bins[1],
        sampling_ratio=op.samples,
        spatial_scale=float(op.scale),
    )


@OPS.emits(ops.RoiMaxPool)
def roi_max_pool(out: GraphBuilder, node: Node, op: ops.RoiMaxPool) -> None:
    x, boxes, images = node.inputs
    column = out.step(node, "Unsqueeze", out.step(node, "Cast", images, to=1), ints([1]))
    regions = out.step(node, "Concat", column, boxes, axis=1)
    out.emit(node, "MaxRoiPool", x, regions, pooled_shape=op.bins, spatial_scale=float(op.scale))


@OPS.emits(ops.Conv, when=lambda node, op: POOLS.says_pads(op.windows))
def conv(out: GraphBuilder, node: Node, op: ops.Conv) -> None:
    out.emit(node, "Conv", *node.inputs, group=op.groups, **_geometry(op.windows))


def _extends_less_than_a_stride(node: Node, op: ops.ConvTranspose) -> bool:
    return min(op.pads_begin) >= 0 and all(
        -e < s for e, s in zip(op.pads_end, op.strides, strict=True)
    )


@OPS.emits(ops.ConvTranspose, when=_extends_less_than_a_stride)
def conv_transpose(out: GraphBuilder, node: Node, op: ops.ConvTranspose) -> None:
    out.emit(
        node,
        "ConvTranspose",
        *node.inputs,
        dilations=op.dilations,
        group=op.groups,
        kernel_shape=node.inputs[1].shape[2:],
        output_padding=[max(-end, 0) for end in op.pads_end],
        pads=[*op.pads_begin, *(max(end, 0) for end in op.pads_end)],
        strides=op.strides,
    )


@OPS.emits(ops.Linear)
def linear(out: GraphBuilder, node: Node, op: ops.Linear) -> None:
    out.emit(node, "Gemm", *node.inputs, transB=1)


@OPS.emits(ops.Unary, _FLOAT_UNARY.split(), when=is_float)
@OPS.emits(ops.Unary, ("abs", "neg", "not", "sign"))
@OPS.emits(ops.Binary)
@OPS.emits(ops.MatMul)
@OPS.emits(ops.Where)
def without_attributes(out: GraphBuilder, node: Node, op: ops.Op) -> None:
    out.emit(node, _op_type(op), *node.inputs)


@OPS.emits(ops.LeakyRelu)
@OPS.emits(ops.Elu)
@OPS.emits(ops.HardSigmoid)
def with_float_attributes(out: GraphBuilder, node: Node, op: Any) -> None:
    out.emit(node, _op_type(op), *node.inputs, **{k: float(v) for k, v in op.params().items()})


@OPS.emits(ops.Softmax)
@OPS.emits(ops.Concat)
@OPS.emits(ops.Gather)
@OPS.emits(ops.Transpose)
def with_own_attributes(out: GraphBuilder, node: Node, op: ops.Op) -> None:
    out.emit(node, _op_type(op), *node.inputs, **op.params())


@OPS.emits(ops.Cast)
def cast(out: GraphBuilder, node: Node, op: ops.Cast) -> None:
    out.emit(node, "Cast", *node.inputs, to=ELEMENT_CODES[DTYPES[op.to]])


@OPS.emits(ops.Clip)
def clip(out: GraphBuilder, node: Node, op: ops.Clip) -> None:
    out.emit(node, "Clip", *node.inputs, *(np.array(v, np.float32) for v in (op.low, op.high)))


@OPS.emits(ops.PRelu, when=lambda node, op: has_constant_weights(node))
def prelu(out: GraphBuilder, node: Node, op: ops.PRelu) -> None:
    out.emit(node, "PRelu", node.inputs[0], along_channels(node.inputs[1].value, node.rank))


@OPS.emits(ops.ScaleShift, when=lambda node, op: node.rank > 2)
def scale_shift(out: GraphBuilder, node: Node, op: ops.ScaleShift) -> None:
    zeros = np.zeros(fixed(node.shape[1]), np.float32)
    out.emit(node, "BatchNormalization", *node.inputs, zeros, zeros + 1, epsilon=0.0)


@OPS.emits(
    ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2 and min(op.alpha, op.beta) > 0
)
def lrn(out: GraphBuilder, node: Node, op: ops.Lrn) -> None:
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.bias)}
    out.emit(node, "LRN", *node.inputs, size=op.size, **numbers)


def _is_instance_norm(node: Node, op: ops.Standardize) -> bool:
    return op.axes == tuple(range(2, node.rank)) and not is_flexible(node.shape[1:2])


@OPS.emits(ops.Standardize, when=_is_instance_norm)
def instance_norm(out: GraphBuilder, node: Node, op: ops.Standardize) -> None:
    zeros = np.zeros(fixed(node.shape[1]), np.float32)
    out.emit(
        node, "InstanceNormalization", *node.inputs, zeros + 1, zeros, epsilon=float(op.epsilon)
    )


def _is_global(node: Node, op: ops.Reduce) -> bool:
    return is_float(node, op) and op.axes == tuple(range(2, node.rank))


@OPS.emits(ops.Reduce, ("reduce_mean", "reduce_max"), when=_is_global)
def global_pool(out: GraphBuilder, node: Node, op: ops.Reduce) -> None:
    out.emit(node, "GlobalMaxPool" if op.function == "max" else "GlobalAveragePool", *node.inputs)


@OPS.emits(ops.Reduce)
def reduce(out: GraphBuilder, node: Node, op: ops.Reduce) -> None:
    out.emit(node, _op_type(op), *node.inputs, ints(op.axes), keepdims=1)


@OPS.emits(ops.ArgReduce)
def arg_reduce(out: GraphBuilder, node: Node, op: ops.ArgReduce) -> None:
    out.emit(node, _op_type(op), *node.inputs, axis=op.axis, keepdims=1)


@OPS.emits(ops.Reshape)
def reshape(out: GraphBuilder, node: Node, op: ops.Reshape) -> None:
    out.emit(
        node, "Reshape", *node.inputs, ints(-1 if isinstance(n, Varying) else n for n in op.shape)
    )


@OPS.emits(ops.Slice, when=slice_bounds)
def slice_(out: GraphBuilder, node: Node, op: ops.Slice) -> None:
    bounds = slice_bounds(node, op) or []
    starts, steps = ints(axis.begin for axis in bounds), ints(axis.step for axis in bounds)
    edges = np.where(steps > 0, np.iinfo(np.int64).max, np.iinfo(np.int64).min)
    ends = ints(
        edge if axis.end is None else axis.end for axis, edge in zip(bounds, edges, strict=True)
    )
    out.emit(node, "Slice", *node.inputs, starts, ends, ints(range(node.rank)), steps)


def _is_native_pad(node: Node, op: ops.Pad) -> bool:
    sizes = node.inputs[0].shape
    is_short = all(max(op.pairs[axis]) < smallest(sizes[axis]) for axis in op.padded_axes)
    return is_number(node, op) and (op.mode in ("constant", "edge") or is_short)


@OPS.emits(ops.Pad, when=_is_native_pad)
def pad(out: GraphBuilder, node: Node, op: ops.Pad) -> None:
    value = np.array(op.value, DTYPES[node.kind])
    out.emit(node, "Pad", *node.inputs, ints(op.before + op.after), value, mode=op.mode)


@OPS.emits(ops.Tile)
def tile(out: GraphBuilder, node: Node, op: ops.Tile) -> None:
    out.emit(node, "Tile", *node.inputs, ints(op.repeats))


@OPS.emits(ops.DepthToSpace, when=is_float)
def depth_to_space(out: GraphBuilder, node: Node, op: ops.DepthToSpace) -> None:
    out.emit(node, "DepthToSpace", *node.inputs, blocksize=op.block, mode=op.mode)


def _sampling(form: str | None) -> dict[str, Any]:
    if form == "repeat":
        return {
            "mode": "nearest",
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        }
    return {"mode": "linear", "coordinate_transformation_mode": form}


def _is_native_resize(node: Node, op: ops.Resize) -> bool:
    shape = node.inputs[0].shape
    return bool(
        op.common_form(shape) and (op.whole_factors(shape) or not is_flexible(node.shape[2:]))
    )


@OPS.emits(ops.Resize, when=_is_native_resize)
def resize(out: GraphBuilder, node: Node, op: ops.Resize) -> None:
    (x,) = node.inputs
    sampling = _sampling(op.common_form(x.shape))
    if factors := op.whole_factors(x.shape):
        out.emit(node, "Resize", x, None, np.array(factors, np.float32), **sampling)
    else:
        sizes = ints(fixed_shape(node.shape[2:]))
        out.emit(node, "Resize", x, None, None, sizes, axes=[2, 3], **sampling)


@OPS.emits(ops.SizeOf)
def size_of(out: GraphBuilder, node: Node, op: ops.SizeOf) -> None:
    out.emit(node, "Shape", *node.inputs, start=op.axis, end=op.axis + 1)


@OPS.emits(ops.DynamicReshape)
def dynamic_reshape(out: GraphBuilder, node: Node, op: ops.DynamicReshape) -> None:
    out.emit(node, "Reshape", *node.inputs)


@OPS.emits(ops.DynamicSlice)
def dynamic_slice(out: GraphBuilder, node: Node, op: ops.DynamicSlice) -> None:
    out.emit(node, "Slice", node.inputs[0], ints(op.starts), node.inputs[1])


@OPS.emits(ops.DynamicResize)
def dynamic_resize(out: GraphBuilder, node: Node, op: ops.DynamicResize) -> None:
    out.emit(node, "Resize", node.inputs[0], None, None, node.inputs[1], **_sampling(op.form))
