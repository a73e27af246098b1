"""The numbers of MNN's schema that we write."""

from __future__ import annotations

from enum import IntEnum


class Format(IntEnum):
    """NCHW is plain row-major order at any rank. NC4HW4 interleaves the channels in packs."""

    NCHW = 0
    NHWC = 1
    NC4HW4 = 2


DATA_TYPES = {"float32": 1, "int32": 3, "uint8": 4, "int8": 6, "float16": 19}
# MNN holds a boolean as an int32 that is 0 or 1.
HELD_AS = {"float": "float32", "int": "int32", "bool": "int32"}

# Each op's number in OpType, and that of its table in the union OpParameter, or 0 for none.
OP_TYPES = {
    "ArgMax": (2, 2),
    "ArgMin": (130, 2),
    "BinaryOp": (7, 6),
    "BroadcastTo": (120, 0),
    "Cast": (9, 8),
    "Concat": (10, 4),
    "Const": (11, 7),
    "ConvertTensor": (129, 66),
    "Convolution": (12, 9),
    "ConvolutionDepthwise": (13, 9),
    "Deconvolution": (17, 9),
    "DeconvolutionDepthwise": (18, 9),
    "DepthToSpace": (109, 75),
    "ELU": (23, 81),
    "GatherV2": (31, 0),
    "Identity": (262, 0),
    "Input": (34, 21),
    "Interp": (35, 22),
    "LayerNorm": (603, 88),
    "LRN": (37, 23),
    "MatMul": (39, 25),
    "Padding": (45, 84),
    "Permute": (46, 29),
    "Pooling": (47, 31),
    "PReLU": (49, 32),
    "Reduction": (68, 50),
    "ReLU": (69, 51),
    "ReLU6": (70, 52),
    "Reshape": (73, 55),
    "Scale": (77, 58),
    "Select": (257, 0),
    "Shape": (80, 0),
    "Softmax": (85, 4),
    "StridedSlice": (91, 65),
    "Tile": (98, 0),
    "UnaryOp": (101, 70),
    "Unsqueeze": (107, 64),
}

UNARY = {
    "abs": 0,
    "neg": 1,
    "floor": 2,
    "ceil": 3,
    "sqrt": 5,
    "exp": 7,
    "log": 8,
    "sin": 9,
    "cos": 10,
    "sign": 22,
    "erf": 25,
    "sigmoid": 29,
    "tanh": 30,
    "hard_swish": 31,
    "gelu": 33,
    "silu": 34,
}
BINARY = {
    "add": 0,
    "sub": 1,
    "mul": 2,
    "pow": 6,
    "div": 7,
    "min": 8,
    "max": 9,
    "greater": 10,
    "greater_equal": 11,
    "equal": 15,
    "less_equal": 16,
    "not_equal": 22,
}
REDUCTIONS = {"sum": 0, "mean": 3, "max": 4, "min": 5, "prod": 6}
