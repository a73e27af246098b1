"""The oldest runtime that has a file's operators, in TensorFlow Lite's numbering."""

from collections.abc import Iterable

METADATA_NAME = "min_runtime_version"
# LiteRT's tools overwrite the text in place.
_METADATA_BYTES = 16

# For each op, the release that brought each of its versions from 1, up to the last that we write.
RELEASES = {
    "ABS": "1.13 2.4 2.5 2.6 2.12",
    "ADD": "1.5 1.14 2.4 2.6",
    "ARG_MAX": "1.9 1.14 2.9",
    "ARG_MIN": "1.9 1.14 2.9",
    "AVERAGE_POOL_2D": "1.5 1.14 2.3",
    "BATCH_MATMUL": "2.3 2.3",
    "CAST": "1.5 2.7 2.8 2.9 2.12",
    "CEIL": "1.14",
    "CONCATENATION": "1.5 1.14",
    "CONV_2D": "1.5 1.14 1.14 2.3 2.4 2.9 2.11",
    "COS": "1.14",
    "CUMSUM": "2.4",
    "DEPTHWISE_CONV_2D": "1.5 1.12 1.14 2.2 2.3 2.3 2.11",
    "DEPTH_TO_SPACE": "2.1 2.5",
    "DEQUANTIZE": "1.13.1 1.14 1.15",
    "DIV": "1.6 2.3",
    "DYNAMIC_UPDATE_SLICE": "2.9 2.17",
    "ELU": "1.14",
    "EMBEDDING_LOOKUP": "1.13 1.14 1.14 2.18",
    "EQUAL": "1.14 1.14 2.3",
    "EXP": "1.7 2.12",
    "EXPAND_DIMS": "1.10",
    "FLOOR": "1.9",
    "FLOOR_DIV": "1.14 1.14",
    "FLOOR_MOD": "1.13 2.13",
    "FULLY_CONNECTED": "1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17 2.18 2.21",
    "GATHER": "1.6 1.14 1.15",
    "GELU": "2.9 2.9",
    "GREATER": "1.14 1.14",
    "GREATER_EQUAL": "1.14 1.14 2.13",
    "HARD_SWISH": "1.15",
    "IF": "1.15",
    "LEAKY_RELU": "1.13.1",
    "LESS": "1.14 1.14 2.13",
    "LESS_EQUAL": "1.14 1.14",
    "LOCAL_RESPONSE_NORMALIZATION": "1.5",
    "LOG": "1.14 2.15",
    "LOGICAL_AND": "1.11",
    "LOGICAL_NOT": "1.11",
    "LOGICAL_OR": "1.11",
    "LOGISTIC": "1.14 1.14",
    "MAXIMUM": "1.14 1.14 2.3",
    "MAX_POOL_2D": "1.5 1.14 2.3",
    "MEAN": "1.6 1.14",
    "MINIMUM": "1.14 1.14 2.3",
    "MIRROR_PAD": "1.13.1 2.3",
    "MUL": "1.5 1.14 1.15 2.3 2.6",
    "NEG": "1.9",
    "NON_MAX_SUPPRESSION_V4": "2.1",
    "PAD": "1.5 1.14 2.4 2.6 2.20",
    "PADV2": "1.9 1.14 2.4 2.6 2.20",
    "POW": "1.10",
    "PRELU": "1.8",
    "QUANTIZE": "1.14",
    "RANDOM_STANDARD_NORMAL": "2.8",
    "RANDOM_UNIFORM": "2.8",
    "RANGE": "1.13 2.14",
    "REDUCE_MAX": "1.11 1.14",
    "REDUCE_MIN": "1.11 1.14",
    "REDUCE_PROD": "1.11 2.6",
    "RELU": "1.5 2.1",
    "RELU6": "1.5 1.14",
    "RELU_N1_TO_1": "1.5",
    "RESHAPE": "1.5",
    "RESIZE_BILINEAR": "1.7 1.14 2.2 2.5",
    "RESIZE_NEAREST_NEIGHBOR": "1.13.1 1.14 2.3 2.4",
    "ROUND": "1.14",
    "SCATTER_ND": "2.1",
    "SELECT_V2": "2.2",
    "SHAPE": "1.10",
    "SIN": "1.9",
    "SLICE": "1.14 1.14 1.14 2.4 2.5",
    "SOFTMAX": "1.5 1.14",
    "SQRT": "1.10 2.21",
    "SQUEEZE": "1.6",
    "STRIDED_SLICE": "1.6 1.14 2.1 2.2",
    "SUB": "1.6 1.14 2.3 2.4",
    "SUM": "1.10 1.15",
    "TANH": "1.14 1.14",
    "TILE": "1.10.1 2.2 2.8",
    "TOPK_V2": "1.7 1.14",
    "TRANSPOSE": "1.6 1.14 1.15 2.3 2.4 2.12",
    "TRANSPOSE_CONV": "1.9 2.2 2.3 2.13",
    "WHERE": "1.14 2.8",
    "WHILE": "1.15",
}


def oldest_release(codes: Iterable[tuple[str, int]]) -> str:
    """`codes` has the name and the version of each kind of operator."""
    releases = (RELEASES[name].split()[version - 1] for name, version in codes)
    newest = max(((*map(int, each.split(".")), 0)[:3] for each in releases), default=(1, 5, 0))
    return ".".join(map(str, newest))


def min_runtime_version(codes: Iterable[tuple[str, int]]) -> bytes:
    return oldest_release(codes).encode().ljust(_METADATA_BYTES, b"\0")
