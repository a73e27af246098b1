"""NeuralNetwork's layers, each a function of its parameters and its inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from poolbuild.verify.coreml import computations
from poolbuild.verify.kernels import cast

_AXES_3D = ("Depth", "Height", "Width")
_SIDES_3D = (("Front", "Back"), ("Top", "Bottom"), ("Left", "Right"))


def _choice(message: Any, field: str) -> str:
    """The name of an enum field's value."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)


def _weights(stored: Any) -> Any:
    if stored.float16Value:
        return cast(np.frombuffer(stored.float16Value, "<f2"), "float32")
    return np.array(stored.floatValue, np.float32)


def _bias(p: Any) -> Any:
    return _weights(p.bias) if p.hasBias else None


def _biased(p: Any, result: Any) -> Any:
    return computations.add_bias(result, _bias(p))


def _borders(amounts: Any) -> computations.Pads:
    pairs = [(edge.startEdgeSize, edge.endEdgeSize) for edge in amounts.borderAmounts]
    return pairs or [(0, 0)] * 2


def _pads_2d(p: Any, x: Any, spans: Any) -> computations.Pads:
    if p.HasField("same"):
        return computations.same_padding(
            x.shape[2:], spans, p.stride, lower=bool(p.same.asymmetryMode)
        )
    if not p.HasField("valid"):
        raise ValueError("the evaluator lacks includeLastPixel padding")
    return _borders(p.valid.paddingAmounts)


def _geometry_3d(p: Any, x: Any, dilations: Any) -> tuple[Any, Any, computations.Pads]:
    kernel, strides = (
        [getattr(p, what + axis) for axis in _AXES_3D] for what in ("kernel", "stride")
    )
    pads: computations.Pads = {
        "CUSTOM": [
            (getattr(p, f"customPadding{a}"), getattr(p, f"customPadding{b}")) for a, b in _SIDES_3D
        ],
        "VALID": [(0, 0)] * 3,
        "SAME": computations.same_padding(
            x.shape[2:], computations.spans_of(kernel, dilations), strides
        ),
    }[_choice(p, "paddingType")]
    return kernel, strides, pads


def _pooling(p: Any, x: Any) -> Any:
    kind = _choice(p, "type").lower()
    if p.globalPooling:
        return computations.pool(kind, x, x.shape[2:], (1, 1), [(0, 0)] * 2, real_cells=False)
    pads = _pads_2d(p, x, p.kernelSize)
    return computations.pool(
        kind, x, p.kernelSize, p.stride, pads, real_cells=p.avgPoolExcludePadding
    )


def _pooling_3d(p: Any, x: Any) -> Any:
    geometry = _geometry_3d(p, x, (1, 1, 1))
    return computations.pool(
        _choice(p, "type").lower(), x, *geometry, real_cells=p.countExcludePadding
    )


def _convolution(p: Any, x: Any) -> Any:
    groups, dilations = p.nGroups or 1, p.dilationFactor or (1, 1)
    pads = _pads_2d(p, x, computations.spans_of(p.kernelSize, dilations))
    if not p.isDeconvolution:
        weight = _weights(p.weights).reshape(p.outputChannels, p.kernelChannels, *p.kernelSize)
        return computations.conv("Conv", x, weight, _bias(p), p.stride, dilations, pads, groups)
    weight = _weights(p.weights).reshape(
        p.kernelChannels, p.outputChannels // groups, *p.kernelSize
    )
    result = computations.conv("ConvTranspose", x, weight, _bias(p), p.stride, (1, 1), pads, groups)
    if p.outputShape and tuple(p.outputShape) != result.shape[2:]:
        raise ValueError(f"a deconvolution gives {result.shape}, and states {p.outputShape}")
    return result


def _convolution_3d(p: Any, x: Any) -> Any:
    if p.isDeconvolution:
        raise ValueError("the evaluator lacks 3-D deconvolution")
    dilations = [getattr(p, f"dilation{axis}") for axis in _AXES_3D]
    kernel, strides, pads = _geometry_3d(p, x, dilations)
    weight = _weights(p.weights).reshape(p.outputChannels, p.inputChannels // p.nGroups, *kernel)
    return computations.conv("Conv", x, weight, _bias(p), strides, dilations, pads, p.nGroups)


_ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda p, x: p.alpha * x + p.beta,
    "ReLU": lambda p, x: np.maximum(x, 0),
    "leakyReLU": lambda p, x: np.where(x >= 0, x, p.alpha * x),
    "PReLU": lambda p, x: np.where(x >= 0, x, computations.per_channel(_weights(p.alpha), x) * x),
    "tanh": lambda p, x: np.tanh(x),
    "sigmoid": lambda p, x: 1 / (1 + np.exp(-x)),
    "sigmoidHard": lambda p, x: np.clip(p.alpha * x + p.beta, 0, 1),
    "ELU": lambda p, x: np.where(x >= 0, x, p.alpha * np.expm1(x)),
    "softplus": lambda p, x: np.logaddexp(x, 0),
}


def _activation(p: Any, x: Any) -> Any:
    kind = p.WhichOneof("NonlinearityType")
    return _ACTIVATIONS[kind](getattr(p, kind), x)


def _unary(p: Any, x: Any) -> Any:
    functions: dict[str, Any] = {"SQRT": np.sqrt, "EXP": np.exp, "LOG": np.log, "ABS": np.abs}
    functions |= {"POWER": lambda y: y**p.alpha, "THRESHOLD": lambda y: np.maximum(y, p.alpha)}
    return functions[_choice(p, "type")]((p.scale or 1) * x + p.shift)


def _batchnorm(p: Any, x: Any) -> Any:
    stored = (p.gamma, p.beta, p.mean, p.variance)
    gamma, beta, mean, variance = (computations.per_channel(_weights(each), x) for each in stored)
    return gamma * (x - mean) / np.sqrt(variance + (p.epsilon or 1e-5)) + beta


def _padding(p: Any, x: Any) -> Any:
    pairs = [(0, 0)] * (x.ndim - 2) + list(_borders(p.paddingAmounts))
    kind = p.WhichOneof("PaddingType")
    if kind == "constant":
        return np.pad(x, pairs, constant_values=p.constant.value)
    return np.pad(x, pairs, "reflect" if kind == "reflection" else "edge")


def _upsample(p: Any, x: Any) -> Any:
    height, width = p.scalingFactor
    if _choice(p, "mode") == "NN":
        return x.repeat(height, -2).repeat(width, -1)
    grids = {"ALIGN_CORNERS_TRUE": "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS_FALSE": "UNALIGN_CORNERS"}
    grid = grids.get(_choice(p, "linearUpsampleMode"), "DEFAULT")
    return computations.bilinear(x, (x.shape[-2] * height, x.shape[-1] * width), grid)


def _resize_bilinear(p: Any, x: Any) -> Any:
    grids = {"STRICT_ALIGN_ENDPOINTS_MODE": "STRICT_ALIGN_CORNERS", "UPSAMPLE_MODE": "DEFAULT"}
    return computations.bilinear(x, p.targetSize, grids[_choice(p.mode, "samplingMethod")])


def _reorganize(p: Any, x: Any) -> Any:
    shuffle = {"DEPTH_TO_SPACE": False, "PIXEL_SHUFFLE": True}[_choice(p, "mode")]
    return computations.depth_to_space(x, p.blockSize, shuffle=shuffle)


def _scatter_along_axis(p: Any, data: Any, indices: Any, updates: Any) -> Any:
    if _choice(p, "mode") != "SCATTER_UPDATE":
        raise ValueError("the evaluator lacks that mode of scatterAlongAxis")
    return computations.scatter(data, indices, updates, p.axis)


def _reduce(function: Any) -> Callable[..., Any]:
    return lambda p, x: function(
        x.astype(float), None if p.reduceAll else tuple(p.axes), keepdims=p.keepDims
    )


def _elementwise(function: Any) -> Callable[..., Any]:
    """With one input, a two-input layer takes its parameter `alpha` as the second."""
    return lambda p, *xs: function(*xs, *([p.alpha] if len(xs) < function.nin else []))


_UFUNCS = {
    **{
        name: getattr(np, name)
        for name in ("add", "multiply", "ceil", "cos", "equal", "floor", "sign", "sin")
    },
    **{
        f"{name}Broadcastable": getattr(np, name)
        for name in ("add", "subtract", "multiply", "divide")
    },
    **{f"logical{name.title()}": getattr(np, f"logical_{name}") for name in ("and", "or", "not")},
    "maxBroadcastable": np.maximum,
    "minBroadcastable": np.minimum,
    "powBroadcastable": np.power,
    "greaterThan": np.greater,
    "greaterEqual": np.greater_equal,
    "lessThan": np.less,
    "lessEqual": np.less_equal,
}

LAYERS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in _UFUNCS.items()},
    **{
        f"reduce{n.title()}": _reduce(getattr(np, n)) for n in ("sum", "mean", "max", "min", "prod")
    },
    "activation": _activation,
    "argMax": lambda p, x: x.argmax(p.axis, keepdims=not p.removeDim),
    "argMin": lambda p, x: x.argmin(p.axis, keepdims=not p.removeDim),
    "batchedMatmul": lambda p, a, b: (a.mT if p.transposeA else a) @ (b.mT if p.transposeB else b),
    "batchnorm": _batchnorm,
    "clip": lambda p, x: np.clip(x, p.minVal, p.maxVal),
    "concat": lambda p, *xs: np.concatenate(xs, -5 if p.sequenceConcat else -3),
    "concatND": lambda p, *xs: np.concatenate(xs, p.axis),
    "constantPad": lambda p, x: np.pad(
        x, np.array(p.padAmounts, int).reshape(-1, 2), constant_values=p.value
    ),
    "convolution": _convolution,
    "convolution3d": _convolution_3d,
    "crop": lambda p, x: x[..., *(slice(a, -b or None) for a, b in _borders(p.cropAmounts))],
    "erf": lambda p, x: computations.erf(x),
    "expandDims": lambda p, x: np.expand_dims(x, tuple(p.axes)),
    "fillStatic": lambda p: np.full(p.targetShape, p.value),
    "gather": lambda p, x, indices: x.take(indices.astype(np.int64), p.axis),
    "gelu": lambda p, x: computations.GELUS[_choice(p, "mode")](x),
    "innerProduct": lambda p, x: _biased(
        p, x @ _weights(p.weights).reshape(p.outputChannels, p.inputChannels).T
    ),
    "loadConstantND": lambda p: _weights(p.data).reshape(p.shape),
    "lrn": lambda p, x: computations.lrn(x, p.localSize, p.alpha, p.beta, p.k or 1),
    "padding": _padding,
    "pooling": _pooling,
    "pooling3d": _pooling_3d,
    "reorganizeData": _reorganize,
    "reshapeStatic": lambda p, x: x.reshape(p.targetShape),
    "resizeBilinear": _resize_bilinear,
    "scale": lambda p, x: _biased(p, x * computations.per_channel(_weights(p.scale), x)),
    "scatterAlongAxis": _scatter_along_axis,
    "sliceStatic": lambda p, x: computations.sliced(
        x, p.beginIds, p.endIds, p.strides, p.beginMasks, p.endMasks
    ),
    "softmax": lambda p, x: computations.softmax(x, -3),
    "softmaxND": lambda p, x: computations.softmax(x, p.axis),
    "squeeze": lambda p, x: x.squeeze(None if p.squeezeAll else tuple(p.axes)),
    "tile": lambda p, x: np.tile(x, p.reps),
    "transpose": lambda p, x: x.transpose(p.axes),
    "unary": _unary,
    "upsample": _upsample,
    "whereBroadcastable": lambda p, condition, a, b: np.where(condition != 0, a, b),
}
