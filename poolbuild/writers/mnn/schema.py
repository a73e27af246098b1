"""The parts of MNN's schema (schema/default/*.fbs) that we write, under its own names.

To add an op, put its number in OP_TYPES. If it has parameters, declare their table below.
"""

from __future__ import annotations

from enum import IntEnum

from poolbuild.encoding.flatbuffer import (
    BOOL,
    BYTE,
    FLOAT,
    INT,
    SHORT,
    STRING,
    UBYTE,
    UINT,
    UNUSED,
    TableType,
    Union,
    Vector,
)


class Format(IntEnum):
    """NCHW is plain row-major order at any rank. NC4HW4 interleaves the channels in packs."""

    NCHW = 0
    NHWC = 1
    NC4HW4 = 2


DATA_TYPES = {"float32": 1, "int32": 3, "uint8": 4, "int8": 6, "float16": 19}
# MNN holds a boolean as an int32 that is 0 or 1.
HELD_AS = {"float": "float32", "int": "int32", "bool": "int32"}

# The enum OpType.
OP_TYPES = {
    "ArgMax": 2,
    "ArgMin": 130,
    "Attention": 299,
    "BinaryOp": 7,
    "BroadcastTo": 120,
    "Cast": 9,
    "Concat": 10,
    "Const": 11,
    "ConvertTensor": 129,
    "Convolution": 12,
    "ConvolutionDepthwise": 13,
    "CumSum": 148,
    "Deconvolution": 17,
    "DeconvolutionDepthwise": 18,
    "DepthToSpace": 109,
    "GatherV2": 31,
    "Identity": 262,
    "If": 601,
    "Input": 34,
    "Interp": 35,
    "LayerNorm": 603,
    "LSTM": 38,
    "MatMul": 39,
    "NonMaxSuppressionV2": 42,
    "Padding": 45,
    "Permute": 46,
    "Pooling": 47,
    "PReLU": 49,
    "Range": 65,
    "Reduction": 68,
    "ReLU": 69,
    "ReLU6": 70,
    "Reshape": 73,
    "RNN": 75,
    "Scale": 77,
    "ScatterNd": 118,
    "Select": 257,
    "Shape": 80,
    "Softmax": 85,
    "Squeeze": 90,
    "StridedSlice": 91,
    "Tile": 98,
    "TopKV2": 99,
    "UnaryOp": 101,
    "Unsqueeze": 107,
    "Where": 103,
    "While": 600,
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
    "silu": 34,
}
# `gelu.py` chooses between these two.
UNARY_ROUGH_GELU, UNARY_EXACT_GELU = 32, 33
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
    "floor_div": 13,
    "squared_difference": 14,
    "equal": 15,
    "less_equal": 16,
    "mod": 19,
    "bitwise_and": 23,
    "not_equal": 22,
}
REDUCTIONS = {"sum": 0, "mean": 3, "max": 4, "min": 5, "prod": 6}

# Parts of Convolution2D.
Convolution2DCommon = TableType(
    "Convolution2DCommon",
    padX=INT,
    padY=INT,
    kernelX=INT,
    kernelY=INT,
    strideX=INT,
    strideY=INT,
    dilateX=INT,
    dilateY=INT,
    padMode=BYTE,
    group=INT,
    outputCount=INT,
    inputCount=INT,
    relu=BOOL,
    relu6=BOOL,
    pads=Vector(INT),
    outPads=Vector(INT),
)
IDSTQuan = TableType(
    "IDSTQuan",
    buffer=Vector(BYTE),
    alpha=Vector(FLOAT),
    type=INT,
    useInt32=BOOL,
    quantScale=FLOAT,
    scaleIn=FLOAT,
    scaleOut=FLOAT,
    aMaxOrBits=INT,
    aMin=INT,
    readType=INT,
    has_scaleInt=BOOL,
    shapeInt32=BOOL,
    weightSize=UINT,
    index=Vector(UINT),
    alphaFp16=Vector(SHORT),
    scaleStorage=BYTE,
)

QuantizedFloatParam = TableType(
    "QuantizedFloatParam",
    weight=UNUSED,
    bias=UNUSED,
    scale=UNUSED,
    tensorScale=UNUSED,
    method=UNUSED,
    nbits=INT,
    zeroPoint=BYTE,
    outputZeroPoint=BYTE,
)
StringVec = TableType("StringVec", data=Vector(STRING))

OpParameter = Union()
ArgMax = OpParameter.member("ArgMax", 2, outMaxVal=INT, topK=INT, axis=INT)
AttentionParam = OpParameter.member("AttentionParam", 98, kv_cache=BOOL)
Axis = OpParameter.member("Axis", 4, axis=INT)
BinaryOp = OpParameter.member("BinaryOp", 6, opType=INT, T=INT, activationType=INT)
Blob = OpParameter.member(
    "Blob",
    7,
    dims=Vector(INT),
    dataFormat=BYTE,
    dataType=INT,
    uint8s=Vector(UBYTE),
    int8s=Vector(BYTE),
    int32s=Vector(INT),
    int64s=UNUSED,
    float32s=Vector(FLOAT),
)
CastParam = OpParameter.member("CastParam", 8, srcT=INT, dstT=INT)
Convolution2D = OpParameter.member(
    "Convolution2D",
    9,
    common=Convolution2DCommon,
    weight=Vector(FLOAT),
    bias=Vector(FLOAT),
    quanParameter=IDSTQuan,
    symmetricQuan=QuantizedFloatParam,
)
CumSum = OpParameter.member("CumSum", 94, exclusive=BOOL, reverse=BOOL)
DepthSpaceParam = OpParameter.member("DepthSpaceParam", 75, blockSize=INT, mode=BYTE)
Extra = OpParameter.member("Extra", 78)
IfParam = OpParameter.member(
    "IfParam", 86, then_graph=STRING, else_graph=STRING, aliases_inputs=Vector(StringVec)
)
Input = OpParameter.member("Input", 21, dims=Vector(INT), dtype=INT, dformat=BYTE)
Interp = OpParameter.member(
    "Interp",
    22,
    widthScale=FLOAT,
    heightScale=FLOAT,
    outputWidth=INT,
    outputHeight=INT,
    resizeType=INT,
    alignCorners=BOOL,
    halfPixelCenters=BOOL,
    widthOffset=FLOAT,
    heightOffset=FLOAT,
    cubicCoeffA=FLOAT,
    ctm=BYTE,
)
LayerNorm = OpParameter.member(
    "LayerNorm",
    88,
    axis=Vector(INT),
    epsilon=FLOAT,
    gamma=Vector(FLOAT),
    beta=Vector(FLOAT),
    group=INT,
    external=UNUSED,
    useRMSNorm=BOOL,
)
LSTM = OpParameter.member("LSTM", 24, outputCount=INT)
MatMul = OpParameter.member("MatMul", 25, T=INT, transposeA=BOOL, transposeB=BOOL)
PadParam = OpParameter.member("PadParam", 84, mode=BYTE)
Permute = OpParameter.member("Permute", 29, dims=Vector(INT))
Pool = OpParameter.member(
    "Pool",
    31,
    padX=INT,
    padY=INT,
    isGlobal=BOOL,
    kernelX=INT,
    kernelY=INT,
    strideX=INT,
    strideY=INT,
    type=BYTE,
    padType=BYTE,
    dataType=INT,
    ceilModel=BOOL,
    pads=Vector(INT),
    countType=BYTE,
)
PRelu = OpParameter.member("PRelu", 32, slopeCount=INT, slope=Vector(FLOAT))
Range = OpParameter.member("Range", 47, Tidx=INT)
ReductionParam = OpParameter.member(
    "ReductionParam", 50, operation=BYTE, dim=Vector(INT), coeff=FLOAT, keepDims=BOOL, dType=INT
)
Relu = OpParameter.member("Relu", 51, slope=FLOAT)
Relu6 = OpParameter.member("Relu6", 52, minValue=FLOAT, maxValue=FLOAT)
Reshape = OpParameter.member("Reshape", 55, dims=Vector(INT), dimType=BYTE)
Scale = OpParameter.member(
    "Scale", 58, channels=INT, scaleData=Vector(FLOAT), biasData=Vector(FLOAT)
)
SqueezeParam = OpParameter.member("SqueezeParam", 64, squeezeDims=Vector(INT))
StridedSliceParam = OpParameter.member(
    "StridedSliceParam", 65, Index=INT, T=INT, beginMask=INT, endMask=INT
)
TensorConvertInfo = OpParameter.member("TensorConvertInfo", 66, source=BYTE, dest=BYTE)
UnaryOp = OpParameter.member("UnaryOp", 70, opType=INT, T=INT)
WhileParam = OpParameter.member("WhileParam", 85, cond_graph=STRING, body_graph=STRING)

# The structure of a file.
Op = TableType(
    "Op",
    inputIndexes=Vector(INT),
    main=OpParameter,
    name=STRING,
    outputIndexes=Vector(INT),
    type=INT,
    defaultDimentionFormat=BYTE,
)
TensorQuantInfo = TableType(
    "TensorQuantInfo", scale=FLOAT, zero=FLOAT, min=FLOAT, max=FLOAT, type=INT
)
TensorDescribe = TableType(
    "TensorDescribe", blob=UNUSED, index=INT, name=STRING, regions=UNUSED, quantInfo=TensorQuantInfo
)
SubGraphProto = TableType(
    "SubGraphProto",
    name=STRING,
    inputs=Vector(INT),
    outputs=Vector(INT),
    tensors=Vector(STRING),
    nodes=Vector(Op),
    extraTensorDescribe=Vector(TensorDescribe),
)
ExtraInfo = TableType("ExtraInfo", buffer=Vector(BYTE), name=STRING, version=STRING)
Net = TableType(
    "Net",
    bizCode=STRING,
    extraTensorDescribe=Vector(TensorDescribe),
    extraInfo=ExtraInfo,
    oplists=Vector(Op),
    outputName=Vector(STRING),
    preferForwardType=BYTE,
    sourceType=BYTE,
    tensorName=Vector(STRING),
    tensorNumber=INT,
    usage=UNUSED,
    subgraphs=Vector(SubGraphProto),
)
