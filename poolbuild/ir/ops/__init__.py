"""The ops. Each holds its attributes, its shape rule and its numpy evaluation."""

from poolbuild.ir.ops.base import Constant, Input, Op
from poolbuild.ir.ops.convolution import Conv, ConvTranspose, Linear, MatMul
from poolbuild.ir.ops.dynamic import DynamicReshape, DynamicResize, DynamicSlice, SizeOf
from poolbuild.ir.ops.elementwise import (
    Binary,
    Cast,
    Clip,
    Elementwise,
    Elu,
    HardSigmoid,
    LeakyRelu,
    PRelu,
    Unary,
    Where,
)
from poolbuild.ir.ops.layout import ChannelsLast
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
from poolbuild.ir.ops.normalization import BatchNorm, Lrn, ScaleShift, Softmax, Standardize
from poolbuild.ir.ops.pooling import MaxIndices, Pool, Unpool
from poolbuild.ir.ops.reduction import ArgReduce, Reduce
from poolbuild.ir.ops.regions import RoiAlign, RoiMaxPool
from poolbuild.ir.ops.resize import Resize

__all__ = [
    "ArgReduce",
    "BatchNorm",
    "Binary",
    "Cast",
    "ChannelsLast",
    "Clip",
    "Concat",
    "Constant",
    "Conv",
    "ConvTranspose",
    "DepthToSpace",
    "DynamicReshape",
    "DynamicResize",
    "DynamicSlice",
    "Elementwise",
    "Elu",
    "Gather",
    "HardSigmoid",
    "Input",
    "LeakyRelu",
    "Linear",
    "Lrn",
    "MatMul",
    "MaxIndices",
    "Op",
    "PRelu",
    "Pad",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "RoiAlign",
    "RoiMaxPool",
    "ScaleShift",
    "SizeOf",
    "Slice",
    "Softmax",
    "Standardize",
    "Tile",
    "Transpose",
    "Unary",
    "Unpool",
    "Where",
]
