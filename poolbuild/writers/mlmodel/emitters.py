"""The layers that a NeuralNetwork has. Names are those of Apple's NeuralNetwork.proto."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from poolbuild.ir import ops
from poolbuild.ir.graph import Node
from poolbuild.ir.sizes import Size, count
from poolbuild.ir.windows import Window
from poolbuild.passes.capabilities import PoolForms
from poolbuild.writers.base import OpTable, has_constant_weights, is_float
from poolbuild.writers.coreml.forms import is_native_pad
from poolbuild.writers.mlmodel.network import Network
from poolbuild.writers.slicing import slice_bounds

OPS: OpTable[Network] = OpTable()
POOLS = PoolForms(spatial_ranks=(2, 3), lp_ranks=(2,))

_ACTIVATIONS = {"relu": "ReLU", "sigmoid": "sigmoid", "softplus": "softplus", "tanh": "tanh"}
_OWN_LAYERS = {name: name for name in ("ceil", "cos", "erf", "floor", "gelu", "sign", "sin")}
_BINARY = {
    "add": "addBroadcastable",
    "sub": "subtractBroadcastable",
    "mul": "multiplyBroadcastable",
    "max": "maxBroadcastable",
    "min": "minBroadcastable",
    "equal": "equal",
    "greater": "greaterThan",
    "greater_equal": "greaterEqual",
    "less": "lessThan",
    "less_equal": "lessEqual",
    "and": "logicalAnd",
    "or": "logicalOr",
}
_FLOAT_BINARY = {"div": "divideBroadcastable", "pow": "powBroadcastable"}
_RESIZE_MODES = {"align_corners": "STRICT_ALIGN_ENDPOINTS_MODE", "asymmetric": "UPSAMPLE_MODE"}


def _borders(pairs: Sequence[tuple[Size, Size]]) -> dict[str, Any]:
    return {"borderAmounts": [{"startEdgeSize": a, "endEdgeSize": b} for a, b in pairs]}


def _geometry_2d(windows: Sequence[Window]) -> dict[str, Any]:
    return {
        "kernelSize": [window.kernel for window in windows],
        "stride": [window.stride for window in windows],
        "valid": {"paddingAmounts": _borders([(w.pad_begin, w.pad_after) for w in windows])},
    }


def _geometry_3d(windows: Sequence[Window]) -> dict[str, Any]:
    axes = (("Depth", "Front", "Back"), ("Height", "Top", "Bottom"), ("Width", "Left", "Right"))
    params: dict[str, Any] = {}
    for window, (axis, begin, end) in zip(windows, axes, strict=True):
        params[f"kernel{axis}"], params[f"stride{axis}"] = window.kernel, window.stride
        params[f"customPadding{begin}"] = window.pad_begin
        params[f"customPadding{end}"] = window.pad_after
    return params


def _learned(out: Network, node: Node) -> dict[str, Any]:
    return {
        "weights": out.weights(node, 1),
        "bias": out.weights(node, 2),
        "hasBias": len(node.inputs) > 2,
    }


@OPS.emits(ops.Pool)
def pool(out: Network, node: Node, op: ops.Pool) -> None:
    kind = "L2" if op.kind == "lp" else op.kind.upper()
    excludes = not op.counts_padding
    if len(op.windows) == 2:
        geometry = _geometry_2d(op.windows)
        out.emit(
            node, "pooling", node.inputs, type=kind, avgPoolExcludePadding=excludes, **geometry
        )
    else:
        out.ios = 14
        geometry = _geometry_3d(op.windows)
        out.emit(
            node, "pooling3d", node.inputs, type=kind, countExcludePadding=excludes, **geometry
        )


@OPS.emits(
    ops.Reduce,
    ("reduce_mean", "reduce_max"),
    when=lambda node, op: node.rank == 4 and op.axes == (2, 3),
)
def global_pool(out: Network, node: Node, op: ops.Reduce) -> None:
    kind = "MAX" if op.function == "max" else "AVERAGE"
    sizes = {"kernelSize": node.inputs[0].shape[2:], "stride": (1, 1)}
    out.emit(
        node,
        "pooling",
        node.inputs,
        type=kind,
        valid={},
        avgPoolExcludePadding=True,
        globalPooling=True,
        **sizes,
    )


@OPS.emits(ops.Unpool, when=lambda node, op: op.windows is None)
def unpool(out: Network, node: Node, op: ops.Unpool) -> None:
    rows = 1 if op.across_planes else count(node.shape[:2])
    zeros = out.step(node, "fillStatic", [], targetShape=(rows, count(node.shape) // rows))
    values, indices = (
        out.step(node, "reshapeStatic", [x], targetShape=(rows, count(x.shape) // rows))
        for x in node.inputs
    )
    placed = out.step(node, "scatterAlongAxis", [zeros, indices, values], axis=1)
    out.emit(node, "reshapeStatic", [placed], targetShape=node.shape)


@OPS.emits(ops.Conv, when=lambda node, op: len(op.windows) == 2 and has_constant_weights(node))
def conv(out: Network, node: Node, op: ops.Conv) -> None:
    out.emit(
        node,
        "convolution",
        node.inputs[:1],
        outputChannels=node.shape[1],
        kernelChannels=node.inputs[1].shape[1],
        nGroups=op.groups,
        dilationFactor=[window.dilation for window in op.windows],
        **_geometry_2d(op.windows),
        **_learned(out, node),
    )


@OPS.emits(ops.Conv, when=lambda node, op: len(op.windows) == 3 and has_constant_weights(node))
def conv_3d(out: Network, node: Node, op: ops.Conv) -> None:
    out.ios = 14
    axes = zip(("Depth", "Height", "Width"), op.windows, strict=True)
    out.emit(
        node,
        "convolution3d",
        node.inputs[:1],
        outputChannels=node.shape[1],
        inputChannels=node.inputs[0].shape[1],
        nGroups=op.groups,
        **{f"dilation{axis}": window.dilation for axis, window in axes},
        **_geometry_3d(op.windows),
        **_learned(out, node),
    )


def _is_plain_deconvolution(node: Node, op: ops.ConvTranspose) -> bool:
    """As in Apple's converter, the pads are cropped by a layer of their own."""
    is_full = not any(op.pads_begin + op.pads_end)
    return is_full and op.dilations == (1, 1) and has_constant_weights(node)


@OPS.emits(ops.ConvTranspose, when=_is_plain_deconvolution)
def deconvolution(out: Network, node: Node, op: ops.ConvTranspose) -> None:
    out.emit(
        node,
        "convolution",
        node.inputs[:1],
        isDeconvolution=True,
        outputChannels=node.shape[1],
        kernelChannels=node.inputs[0].shape[1],
        nGroups=op.groups,
        kernelSize=node.inputs[1].shape[2:],
        stride=op.strides,
        dilationFactor=op.dilations,
        valid={"paddingAmounts": _borders([(0, 0), (0, 0)])},
        outputShape=node.shape[2:],
        **_learned(out, node),
    )


@OPS.emits(ops.Linear)
def linear(out: Network, node: Node, op: ops.Linear) -> None:
    outputs, inputs = node.inputs[1].shape
    sizes = {"inputChannels": inputs, "outputChannels": outputs}
    out.emit(node, "innerProduct", node.inputs[:1], **sizes, **_learned(out, node))


@OPS.emits(ops.MatMul)
def matmul(out: Network, node: Node, op: ops.MatMul) -> None:
    out.emit(node, "batchedMatmul", node.inputs)


@OPS.emits(ops.ScaleShift, when=lambda node, op: node.rank == 4)
def scale(out: Network, node: Node, op: ops.ScaleShift) -> None:
    shapes = {"shapeScale": node.shape[1:2], "shapeBias": node.shape[1:2]}
    vectors = {"scale": out.weights(node, 1), "bias": out.weights(node, 2)}
    out.emit(node, "scale", node.inputs[:1], hasBias=True, **shapes, **vectors)


@OPS.emits(ops.Unary, (*_ACTIVATIONS, *_OWN_LAYERS, "abs", "exp", "log", "sqrt", "not"))
def unary(out: Network, node: Node, op: ops.Unary) -> None:
    if op.name in _ACTIVATIONS:
        out.emit(node, "activation", node.inputs, **{_ACTIVATIONS[op.name]: {}})
    elif op.name in _OWN_LAYERS or op.name == "not":
        out.emit(node, _OWN_LAYERS.get(op.name, "logicalNot"), node.inputs)
    else:
        # An epsilon of 0 would mean the default of 1e-6.
        out.emit(
            node, "unary", node.inputs, type=op.name.upper(), alpha=1.0, scale=1.0, epsilon=1e-45
        )


@OPS.emits(ops.LeakyRelu)
@OPS.emits(ops.Elu)
@OPS.emits(ops.HardSigmoid)
def activation(out: Network, node: Node, op: ops.Op) -> None:
    kind = {"leaky_relu": "leakyReLU", "elu": "ELU", "hard_sigmoid": "sigmoidHard"}[op.name]
    out.emit(node, "activation", node.inputs, **{kind: op.params()})


@OPS.emits(ops.PRelu, when=lambda node, op: node.rank == 4 and has_constant_weights(node))
def prelu(out: Network, node: Node, op: ops.PRelu) -> None:
    out.emit(node, "activation", node.inputs[:1], PReLU={"alpha": out.weights(node, 1)})


@OPS.emits(ops.Binary, _BINARY)
@OPS.emits(ops.Binary, _FLOAT_BINARY, when=is_float)
def binary(out: Network, node: Node, op: ops.Binary) -> None:
    a, b = node.inputs
    plain = {"add": "add", "mul": "multiply"}.get(op.name) if a.shape == b.shape else None
    out.emit(node, plain or (_BINARY | _FLOAT_BINARY)[op.name], node.inputs)


@OPS.emits(ops.Where)
def where(out: Network, node: Node, op: ops.Where) -> None:
    out.emit(node, "whereBroadcastable", node.inputs)


@OPS.emits(ops.Cast, when=lambda node, op: op.to != "bool")
def cast(out: Network, node: Node, op: ops.Cast) -> None:
    if is_float(node, op):
        size = out.step(node, "unary", node.inputs, type="ABS", alpha=1.0, scale=1.0)
        parts = [out.step(node, "floor", [size]), out.step(node, "sign", node.inputs)]
        out.emit(node, "multiply", parts)
    else:
        out.emit(node, "activation", node.inputs, linear={"alpha": 1.0})


@OPS.emits(ops.Clip, when=lambda node, op: op.low < op.high)
def clip(out: Network, node: Node, op: ops.Clip) -> None:
    out.emit(node, "clip", node.inputs, minVal=op.low, maxVal=op.high)


@OPS.emits(ops.Softmax)
@OPS.emits(ops.Concat)
@OPS.emits(ops.Gather)
@OPS.emits(ops.ArgReduce)
def along_axis(out: Network, node: Node, op: ops.Op) -> None:
    kinds = {"softmax": "softmaxND", "concat": "concatND", "arg_max": "argMax", "arg_min": "argMin"}
    out.emit(node, kinds.get(op.name, op.name), node.inputs, **op.params())


# Apple doesn't say where an even window is centred, and takes a k of 0 to mean 1.
@OPS.emits(ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2 and op.bias > 0)
def lrn(out: Network, node: Node, op: ops.Lrn) -> None:
    out.emit(node, "lrn", node.inputs, alpha=op.alpha, beta=op.beta, localSize=op.size, k=op.bias)


@OPS.emits(ops.Reduce)
def reduce(out: Network, node: Node, op: ops.Reduce) -> None:
    out.emit(node, f"reduce{op.function.title()}", node.inputs, axes=op.axes, keepDims=True)


@OPS.emits(ops.Reshape)
def reshape(out: Network, node: Node, op: ops.Reshape) -> None:
    out.emit(node, "reshapeStatic", node.inputs, targetShape=op.shape or (1,))


@OPS.emits(ops.Transpose)
def transpose(out: Network, node: Node, op: ops.Transpose) -> None:
    out.emit(node, "transpose", node.inputs, axes=op.perm)


@OPS.emits(ops.Slice)
def slice_(out: Network, node: Node, op: ops.Slice) -> None:
    bounds = slice_bounds(node, op) or []
    out.emit(
        node,
        "sliceStatic",
        node.inputs,
        beginIds=[axis.begin for axis in bounds],
        endIds=[axis.end or 0 for axis in bounds],
        strides=[axis.step for axis in bounds],
        beginMasks=[False] * node.rank,
        endMasks=[axis.end is None for axis in bounds],
    )


@OPS.emits(ops.Pad, when=is_native_pad)
def pad(out: Network, node: Node, op: ops.Pad) -> None:
    if op.mode == "constant":
        amounts = [amount for pair in op.pairs for amount in pair]
        out.emit(node, "constantPad", node.inputs, value=op.value, padAmounts=amounts)
    else:
        mode: dict[str, Any] = {"reflection" if op.mode == "reflect" else "replication": {}}
        out.emit(node, "padding", node.inputs, paddingAmounts=_borders(op.pairs[-2:]), **mode)


@OPS.emits(ops.Tile)
def tile(out: Network, node: Node, op: ops.Tile) -> None:
    out.emit(node, "tile", node.inputs, reps=op.repeats)


@OPS.emits(ops.DepthToSpace, when=lambda node, op: op.block > 1)
def depth_to_space(out: Network, node: Node, op: ops.DepthToSpace) -> None:
    out.ios = 14 if op.mode == "CRD" else out.ios
    mode = "PIXEL_SHUFFLE" if op.mode == "CRD" else "DEPTH_TO_SPACE"
    out.emit(node, "reorganizeData", node.inputs, mode=mode, blockSize=op.block)


@OPS.emits(ops.Resize, when=lambda node, op: op.common_form(node.inputs[0].shape) in _RESIZE_MODES)
def resize(out: Network, node: Node, op: ops.Resize) -> None:
    mode = {"samplingMethod": _RESIZE_MODES[op.common_form(node.inputs[0].shape) or ""]}
    out.emit(node, "resizeBilinear", node.inputs, targetSize=node.shape[2:], mode=mode)


def _grows_by_whole_factors(node: Node, op: ops.Resize) -> bool:
    return bool(op.common_form(node.inputs[0].shape) and op.whole_factors(node.inputs[0].shape))


@OPS.emits(ops.Resize, when=_grows_by_whole_factors)
def upsample(out: Network, node: Node, op: ops.Resize) -> None:
    factors = (op.whole_factors(node.inputs[0].shape) or ())[2:]
    if op.mode == "nearest":
        out.emit(node, "upsample", node.inputs, scalingFactor=factors)
    else:
        out.ios = 14
        sampling = {"mode": "BILINEAR", "linearUpsampleMode": "ALIGN_CORNERS_FALSE"}
        out.emit(node, "upsample", node.inputs, scalingFactor=factors, **sampling)
