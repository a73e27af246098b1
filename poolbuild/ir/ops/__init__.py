"""The ops. Each holds its attributes, its shape rule and its numpy evaluation."""

from poolbuild.ir.ops.attention import Attention
from poolbuild.ir.ops.base import Constant, Input, Op
from poolbuild.ir.ops.control import Carried, Control, If, Loop
from poolbuild.ir.ops.convolution import Conv, ConvTranspose, Linear, MatMul
from poolbuild.ir.ops.dynamic import (
    Arange,
    DynamicReshape,
    DynamicResize,
    DynamicSlice,
    SizeOf,
    Sizes,
)
from poolbuild.ir.ops.elementwise import (
    Binary,
    Cast,
    Clip,
    Elementwise,
    Elu,
    HardSigmoid,
    LeakyRelu,
    PRelu,
    Remainder,
    Unary,
    Where,
)
from poolbuild.ir.ops.movement import (
    Concat,
    DepthToSpace,
    Gather,
    Pad,
    Reshape,
    Slice,
    Tile,
    Transpose,
)
from poolbuild.ir.ops.noise import Random
from poolbuild.ir.ops.normalization import (
    BatchNorm,
    LayerNorm,
    Lrn,
    RmsNorm,
    ScaleShift,
    Softmax,
    Standardize,
)
from poolbuild.ir.ops.pooling import MaxIndices, MaxWithIndices, Pool, Unpool
from poolbuild.ir.ops.quantization import (
    AsFloats,
    BreakTies,
    Dequantize,
    DynamicQuantize,
    FakeQuantize,
    Quantize,
    Quantized,
)
from poolbuild.ir.ops.recurrent import Recurrent
from poolbuild.ir.ops.reduction import ArgReduce, CumSum, Reduce
from poolbuild.ir.ops.regions import RoiAlign, RoiMaxPool
from poolbuild.ir.ops.resize import Resize
from poolbuild.ir.ops.selection import (
    NonMaxSuppression,
    NonZero,
    Scatter,
    SuppressInOrder,
    TopK,
    WriteSlice,
)
from poolbuild.ir.ops.tuples import Pick, Tuple
from poolbuild.ir.ops.wrappers import ChannelsLast, Clipped

__all__ = [
    "Arange",
    "ArgReduce",
    "AsFloats",
    "Attention",
    "BatchNorm",
    "Binary",
    "BreakTies",
    "Carried",
    "Cast",
    "ChannelsLast",
    "Clip",
    "Clipped",
    "Concat",
    "Constant",
    "Control",
    "Conv",
    "ConvTranspose",
    "CumSum",
    "DepthToSpace",
    "Dequantize",
    "DynamicQuantize",
    "DynamicReshape",
    "DynamicResize",
    "DynamicSlice",
    "Elementwise",
    "Elu",
    "FakeQuantize",
    "Gather",
    "HardSigmoid",
    "If",
    "Input",
    "LayerNorm",
    "LeakyRelu",
    "Linear",
    "Loop",
    "Lrn",
    "MatMul",
    "MaxIndices",
    "MaxWithIndices",
    "NonMaxSuppression",
    "NonZero",
    "Op",
    "PRelu",
    "Pad",
    "Pick",
    "Pool",
    "Quantize",
    "Quantized",
    "Random",
    "Recurrent",
    "Reduce",
    "Remainder",
    "Reshape",
    "Resize",
    "RmsNorm",
    "RoiAlign",
    "RoiMaxPool",
    "ScaleShift",
    "Scatter",
    "SizeOf",
    "Sizes",
    "Slice",
    "Softmax",
    "Standardize",
    "SuppressInOrder",
    "Tile",
    "TopK",
    "Transpose",
    "Tuple",
    "Unary",
    "Unpool",
    "Where",
    "WriteSlice",
]
