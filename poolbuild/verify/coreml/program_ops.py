"""ML Program's ops, with Apple's parameter names. One that Apple always writes is required."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from poolbuild.verify.coreml import computations, program_sequences
from poolbuild.verify.kernels import cast, multiplied

_CASTS = {"fp16": "float16", "fp32": "float32", "int32": "int32", "bool": "bool"}


def _pads(pad_type: str, pad: Any, sizes: Any, spans: Any, strides: Any) -> computations.Pads:
    if pad_type in ("same", "same_lower"):
        return computations.same_padding(sizes, spans, strides, lower=pad_type == "same_lower")
    pairs = {"custom": pad, "valid": 0 * pad}[pad_type].reshape(-1, 2)
    return [(int(before), int(after)) for before, after in pairs]


def _pool(
    kind: str,
    x: Any,
    kernel_sizes: Any,
    strides: Any,
    pad_type: str,
    pad: Any,
    ceil_mode: Any,
    exclude_padding_from_average: Any = None,
) -> Any:
    if kind == "average" and exclude_padding_from_average is None:
        raise ValueError("avg_pool lacks exclude_padding_from_average")
    pads = list(_pads(pad_type, pad, x.shape[2:], kernel_sizes, strides))
    for axis, (before, after) in enumerate(pads) if ceil_mode else ():
        size, kernel, stride = x.shape[axis + 2], kernel_sizes[axis], strides[axis]
        steps = -(-(size + before + after - kernel) // stride)
        if before + after and steps * stride >= size + before:
            steps -= 1
        pads[axis] = (before, max(steps * stride + kernel - size - before, 0))
    return computations.pool(
        kind, x, kernel_sizes, strides, pads, real_cells=exclude_padding_from_average
    )


def _conv(
    x: Any,
    weight: Any,
    strides: Any,
    pad_type: str,
    pad: Any,
    dilations: Any,
    groups: Any,
    bias: Any = None,
) -> Any:
    pads = _pads(
        pad_type, pad, x.shape[2:], computations.spans_of(weight.shape[2:], dilations), strides
    )
    return computations.conv("Conv", x, weight, bias, strides, dilations, pads, groups)


def _conv_transpose(
    x: Any,
    weight: Any,
    strides: Any,
    pad_type: str,
    pad: Any,
    dilations: Any,
    groups: Any,
    bias: Any = None,
    output_shape: Any = None,
) -> Any:
    pads = _pads(pad_type, pad, (), (), strides)
    result = computations.conv("ConvTranspose", x, weight, bias, strides, dilations, pads, groups)
    if output_shape is not None and tuple(output_shape) != result.shape:
        raise ValueError(f"conv_transpose gives {result.shape}, and states {output_shape}")
    return result


def _scaled(x: Any, gamma: Any, beta: Any) -> Any:
    return computations.add_bias(
        x if gamma is None else x * computations.per_channel(gamma, x), beta
    )


def _batch_norm(
    x: Any, mean: Any, variance: Any, epsilon: Any, gamma: Any = None, beta: Any = None
) -> Any:
    centred = x - computations.per_channel(mean, x)
    return _scaled(centred / np.sqrt(computations.per_channel(variance, x) + epsilon), gamma, beta)


def _layer_norm(x: Any, axes: Any, epsilon: Any, gamma: Any = None, beta: Any = None) -> Any:
    shape = [size if axis in axes % x.ndim else 1 for axis, size in enumerate(x.shape)]
    result = computations.standardize(x, axes, epsilon)
    result = result if gamma is None else result * gamma.reshape(shape)
    return result if beta is None else result + beta.reshape(shape)


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None) -> Any:
    scores = multiplied(query, key.mT) / np.float32(query.shape[-1] ** 0.5)
    if attn_mask is not None:
        scores = (
            np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
        )
    return multiplied(computations.softmax(scores, -1), value)


def _pad(x: Any, pad: Any, mode: str, constant_val: Any) -> Any:
    pairs = [(0, 0)] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).tolist()
    if mode == "constant":
        return np.pad(x, pairs, constant_values=constant_val)
    return np.pad(x, pairs, "edge" if mode == "replicate" else "reflect")


def _slice_by_index(
    x: Any,
    begin: Any,
    end: Any,
    stride: Any = None,
    begin_mask: Any = None,
    end_mask: Any = None,
    squeeze_mask: Any = None,
) -> Any:
    off = np.zeros(x.ndim, bool)
    starts_open, ends_open, squeezed = (
        off if m is None else m for m in (begin_mask, end_mask, squeeze_mask)
    )
    end = np.where(squeezed, begin + 1, end)
    ends_open = np.where(squeezed, begin == -1, ends_open)
    result = computations.sliced(
        x, begin, end, off + 1 if stride is None else stride, starts_open & ~squeezed, ends_open
    )
    return result.squeeze(tuple(np.flatnonzero(squeezed)))


def _slice_update(
    x: Any, update: Any, begin: Any, end: Any, stride: Any = None, **masks: Any
) -> Any:
    if any(mask.any() for mask in masks.values()):
        raise ValueError("the evaluator lacks the masks of slice_update")
    steps = np.ones(x.ndim, int) if stride is None else stride
    result, place = x.copy(), tuple(map(slice, begin, end, steps))
    if result[place].shape != update.shape:
        raise ValueError(f"{list(update.shape)} doesn't fit into {list(x.shape)} at {begin}")
    result[place] = update
    return result


def _split(x: Any, axis: Any, num_splits: Any = None, split_sizes: Any = None) -> Any:
    return np.split(
        x, int(num_splits) if split_sizes is None else split_sizes.cumsum()[:-1], int(axis)
    )


def _upsample_bilinear(
    x: Any,
    scale_factor_height: Any,
    scale_factor_width: Any,
    align_corners: Any,
    half_pixel_centers: Any = None,
) -> Any:
    if half_pixel_centers is not None and half_pixel_centers == align_corners:
        raise ValueError("the evaluator lacks that sampling mode")
    sizes = int(x.shape[-2] * scale_factor_height), int(x.shape[-1] * scale_factor_width)
    return computations.bilinear(
        x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else "UNALIGN_CORNERS"
    )


def _reduce(function: Any, x: Any, keep_dims: Any, axes: Any = None) -> Any:
    is_summed = x.dtype.kind == "f" and function not in (np.max, np.min)
    wide = {"dtype": np.float64} if is_summed else {}
    return function(x, None if axes is None else tuple(axes), keepdims=bool(keep_dims), **wide)


def _cumsum(x: Any, axis: Any, exclusive: Any, reverse: Any) -> Any:
    rows = np.moveaxis(np.flip(x, int(axis)) if reverse else x, int(axis), 0)
    sums = np.add.accumulate(rows)
    if exclusive:
        sums = np.roll(sums, 1, axis=0)
        sums[:1] = 0
    sums = np.moveaxis(sums, 0, int(axis))
    return np.flip(sums, int(axis)) if reverse else sums


def _concat(values: Any, axis: Any, interleave: Any) -> Any:
    if interleave:
        raise ValueError("the evaluator lacks interleaved concat")
    return np.concatenate(values, int(axis))


def _dequantize(quantized_data: Any, zero_point: Any, scale: Any, axis: Any) -> Any:
    shape = [-1 if other == axis else 1 for other in range(quantized_data.ndim)]
    return (quantized_data.astype(np.float32) - zero_point.reshape(shape)) * scale.reshape(shape)


def _shift_and_scale_blocks(data: Any, scale: Any, offset: Any = None) -> Any:
    blocks = [whole // parts for whole, parts in zip(data.shape, scale.shape, strict=True)]
    split = data.reshape([size for pair in zip(scale.shape, blocks, strict=True) for size in pair])
    per_block = [size for parts in scale.shape for size in (parts, 1)]
    steps = split.astype(np.float32) - (0 if offset is None else offset.reshape(per_block))
    return (steps * scale.reshape(per_block)).reshape(data.shape)


def _look_up(indices: Any, lut: Any) -> Any:
    """With a table of single numbers for each block."""
    axes = zip(np.indices(indices.shape, sparse=True), indices.shape, lut.shape, strict=False)
    return lut[*(at * tables // size for at, size, tables in axes), indices, 0]


def _quantize(input: Any, scale: Any, output_dtype: str, zero_point: Any = 0) -> Any:
    limits = np.iinfo(output_dtype)
    return np.clip(np.rint(input / scale) + zero_point, limits.min, limits.max)


def _generator(seed: Any) -> np.random.Generator:
    return np.random.default_rng(None if seed < 0 else int(seed))


def _of_x(function: Any) -> Callable[..., Any]:
    return lambda x: function(x)


def _of_x_and_y(function: Any) -> Callable[..., Any]:
    return lambda x, y: function(x, y)


_NUMPY_UNARY = "abs ceil cos exp floor logical_not sign sin sqrt square tanh"
_NUMPY_BINARY = (
    "add equal greater greater_equal less less_equal logical_and logical_or maximum minimum"
)
_RENAMED = {"sub": np.subtract, "mul": np.multiply, "real_div": np.divide, "pow": np.power}
# Each element of their results is one that they were given, or 0, so there is nothing to round.
MOVES = {"concat", "expand_dims", "gather", "identity", "relu", "reshape", "squeeze", "transpose"}

OPS: dict[str, Callable[..., Any]] = {
    **{name: _of_x(getattr(np, name)) for name in _NUMPY_UNARY.split()},
    **{name: _of_x_and_y(getattr(np, name)) for name in _NUMPY_BINARY.split()},
    **{name: _of_x_and_y(function) for name, function in _RENAMED.items()},
    **{
        f"reduce_{n}": partial(_reduce, getattr(np, n))
        for n in ("sum", "mean", "max", "min", "prod")
    },
    "avg_pool": partial(_pool, "average"),
    "argsort": program_sequences.argsort,
    "gather_along_axis": lambda x, indices, axis, validate_indices=False: np.take_along_axis(
        x, indices, int(axis)
    ),
    "lstm": program_sequences.lstm,
    "non_zero": lambda x: np.argwhere(x),
    "scatter": program_sequences.scatter,
    "topk": program_sequences.topk,
    "batch_norm": _batch_norm,
    "cast": lambda x, dtype: cast(x, _CASTS[dtype]),
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "concat": _concat,
    "constexpr_affine_dequantize": _dequantize,
    "constexpr_lut_to_dense": _look_up,
    "constexpr_blockwise_shift_scale": _shift_and_scale_blocks,
    "dequantize": lambda input, scale, zero_point=0: (
        (input.astype(np.float32) - zero_point) * scale
    ),
    "quantize": _quantize,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "cumsum": _cumsum,
    "depth_to_space": lambda x, block_size: computations.depth_to_space(
        x, int(block_size), shuffle=False
    ),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "erf": computations.erf,
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "fill": lambda shape, value: np.full(shape, value),
    "floor_div": _of_x_and_y(np.floor_divide),
    "gather": lambda x, indices, axis, batch_dims=0, validate_indices=False: np.take(
        x, indices, int(axis)
    ),
    "gelu": lambda x, mode: computations.GELUS[mode](x),
    "identity": lambda x: x,
    "instance_norm": lambda x, epsilon, gamma=None, beta=None: _scaled(
        computations.standardize(x, range(2, x.ndim), epsilon), gamma, beta
    ),
    "l2_pool": partial(_pool, "l2"),
    "layer_norm": _layer_norm,
    "leaky_relu": lambda x, alpha: np.where(x >= 0, x, alpha * x),
    "linear": lambda x, weight, bias: multiplied(x, weight.T) + bias,
    "local_response_norm": lambda x, size, alpha, beta, k: computations.lrn(
        x, int(size), alpha, beta, k
    ),
    "log": lambda x, epsilon: np.log(x + epsilon),
    "matmul": lambda x, y, transpose_x, transpose_y: multiplied(
        x.mT if transpose_x else x, y.mT if transpose_y else y
    ),
    "max_pool": partial(_pool, "max"),
    "pad": _pad,
    "pixel_shuffle": lambda x, upscale_factor: computations.depth_to_space(
        x, int(upscale_factor), shuffle=True
    ),
    "prelu": lambda x, alpha: np.where(x > 0, x, computations.per_channel(alpha, x) * x),
    "random_normal": lambda shape, mean, stddev, seed: _generator(seed).normal(mean, stddev, shape),
    "random_uniform": lambda shape, low, high, seed: (
        _generator(seed).random(shape, np.float32) * (high - low) + low
    ),
    "range_1d": lambda start, end, step: np.arange(start, end, step),
    "reduce_argmax": lambda x, axis, keep_dims, output_dtype="int32": x.argmax(
        int(axis), keepdims=bool(keep_dims)
    ),
    "reduce_argmin": lambda x, axis, keep_dims, output_dtype="int32": x.argmin(
        int(axis), keepdims=bool(keep_dims)
    ),
    "read_state": lambda input: input,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "reshape": lambda x, shape: x.reshape(shape),
    "resize": lambda x, shape, resized_dims, interpolation_mode, sampling_mode: {
        ("LINEAR", 2): computations.bilinear
    }[interpolation_mode, int(resized_dims)](x, shape[-2:], sampling_mode),
    "resize_bilinear": lambda x, target_size_height, target_size_width, sampling_mode: (
        computations.bilinear(x, (int(target_size_height), int(target_size_width)), sampling_mode)
    ),
    "scatter_along_axis": lambda data, indices, updates, axis, mode, validate_indices=False: {
        "update": computations.scatter
    }[mode](data, indices, updates, int(axis)),
    "scaled_dot_product_attention": _attention,
    "select": lambda cond, a, b: np.where(cond, a, b),
    "shape": lambda x: np.array(x.shape),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sigmoid_hard": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "slice_by_index": _slice_by_index,
    "slice_by_size": lambda x, begin, size: computations.sliced(
        x, begin, begin + size, size * 0 + 1, begin < 0, size < 0
    ),
    "slice_update": _slice_update,
    "softmax": lambda x, axis: computations.softmax(x, int(axis)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "split": _split,
    "squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes)),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, perm: x.transpose(perm),
    "upsample_bilinear": _upsample_bilinear,
    "upsample_nearest_neighbor": lambda x, scale_factor_height, scale_factor_width: x.repeat(
        scale_factor_height, -2
    ).repeat(scale_factor_width, -1),
}
