"""The version that an operator declares, so that a runtime which can't compute it refuses the file.

These are the rules of LiteRT's converter, for the types and options that we write.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from poolbuild.encoding.flatbuffer import Table
from poolbuild.writers.tflite.subgraph import dtype_of

_INT8_FROM_VERSION_2 = (
    "ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEPTH_TO_SPACE DEQUANTIZE "
    "EQUAL EXP GATHER GELU GREATER GREATER_EQUAL LESS LESS_EQUAL LOG LOGISTIC MAXIMUM MAX_POOL_2D "
    "MEAN MINIMUM MIRROR_PAD MUL PAD PADV2 REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 "
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SQRT STRIDED_SLICE SUB SUM TANH TOPK_V2 "
    "TRANSPOSE"
)
# By the type of the first input, where that came after version 1.
_BY_TYPE = {
    "int8": {
        **dict.fromkeys(_INT8_FROM_VERSION_2.split(), 2),
        "CONV_2D": 3,
        "DEPTHWISE_CONV_2D": 3,
        "FLOOR_DIV": 3,
        "FULLY_CONNECTED": 4,
        "TILE": 3,
        "WHERE": 2,
    },
    "uint8": {"ABS": 2, "GELU": 2, "RELU": 2, "WHERE": 2},
    "int32": {"ABS": 5, "WHERE": 2},
    "int64": {"ADD": 4, "MUL": 5, "RANGE": 2, "SUB": 4, "WHERE": 2},
    "float16": {"DEQUANTIZE": 3},
    "float32": {"FLOOR_DIV": 2, "WHERE": 2},
    "bool": {
        **dict.fromkeys(("ARG_MAX", "ARG_MIN", "GATHER", "STRIDED_SLICE", "TRANSPOSE"), 3),
        "PAD": 5,
        "PADV2": 5,
    },
}
_CASTS = {"int8": 3, "uint16": 4, "float16": 5, "float64": 5}
# For an input of floats and weights that are quantised by channel.
_WITH_LEVELS = {"CONV_2D": 5, "DEPTHWISE_CONV_2D": 6, "FULLY_CONNECTED": 12}
_BEYOND_FOUR_AXES = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}
_BROADCASTING_BEYOND_FOUR_AXES = {"DIV": 2, "MAXIMUM": 3, "MINIMUM": 3, "SUB": 3}


def version_of(
    name: str, inputs: Sequence[Table], outputs: Sequence[Table], options: Table | None
) -> int:
    if not inputs:
        return 1
    return max(
        for_types(name, inputs, outputs),
        _for_shapes(name, inputs),
        _for_options(name, options.values if options else {}),
    )


def _scale(tensor: Table) -> float:
    return float(struct.unpack_from("<f", tensor.values["quantization"].values["scale"])[0])


def _rescales_up(a: Table, b: Table, product: Table) -> bool:
    # The margin is for LiteRT's own test, which is in single precision.
    return _scale(a) * _scale(b) >= 0.999999 * _scale(product)


def for_types(name: str, inputs: Sequence[Table], outputs: Sequence[Table]) -> int:
    first = dtype_of(inputs[0])
    if name == "CAST":
        return max(_CASTS.get(first, 1), _CASTS.get(dtype_of(outputs[0]), 1))
    if name in _WITH_LEVELS and first == "float32" and dtype_of(inputs[1]) != "float32":
        return _WITH_LEVELS[name]
    if name == "EMBEDDING_LOOKUP" and dtype_of(inputs[1]) != "float32":
        return 4
    if name == "DYNAMIC_UPDATE_SLICE" and dtype_of(inputs[2]) == "int64":
        return 2
    if name == "DEQUANTIZE" and first == "int8" and inputs[0].values.get("buffer"):
        # Weights with a scale per channel are version 5. The older GPU delegate can read them, yet
        # declines versions above 3, so `weights.py` turns old runtimes away by other means.
        return 3
    if name == "MUL" and first in ("int8", "uint8") and _rescales_up(*inputs, *outputs):
        return 3
    return _BY_TYPE.get(first, {}).get(name, 1)


def _for_shapes(name: str, inputs: Sequence[Table]) -> int:
    shapes = [tensor.values["shape"] for tensor in inputs[:2]]
    if name == "CONV_2D":
        is_grouped = shapes[0][3] != shapes[1][3]
        return 6 if is_grouped else 1
    if name == "TRANSPOSE_CONV":
        has_bias = len(inputs) > 3
        return 3 if has_bias else 1
    if name in _BROADCASTING_BEYOND_FOUR_AXES and max(map(len, shapes)) > 4:
        # Sizes that are equal by default may differ once an input is resized.
        is_flexible = any("shape_signature" in tensor.values for tensor in inputs)
        may_broadcast = is_flexible or list(shapes[0]) != list(shapes[1])
        return _BROADCASTING_BEYOND_FOUR_AXES[name] if may_broadcast else 1
    if name == "TRANSPOSE" and len(shapes[0]) > 5:
        return 6
    return _BEYOND_FOUR_AXES.get(name, 1) if len(shapes[0]) > 4 else 1


def _for_options(name: str, options: dict[str, int]) -> int:
    if name == "DEPTHWISE_CONV_2D":
        return 2 if max(options["dilation_h_factor"], options["dilation_w_factor"]) > 1 else 1
    if options.get("keep_num_dims"):
        return 5
    return 3 if options.get("half_pixel_centers") else 1
