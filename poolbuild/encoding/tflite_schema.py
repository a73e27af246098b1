"""The parts of the TFLite schema that we write, under its own names. circle shares them all.

To add an op, put its code in OPERATORS. If it has options, declare their table below. Its versions
go in writers/tflite/versions.py, and the releases that brought them in releases.py beside it.
`tflite_source_schema.py` adds what is only read.
"""

from poolbuild.encoding.flatbuffer import (
    BOOL,
    BYTE,
    FLOAT,
    INT,
    LONG,
    STRING,
    UBYTE,
    UINT,
    ULONG,
    UNUSED,
    USHORT,
    TableType,
    Union,
    Vector,
)

TENSOR_TYPES = {
    "float32": 0,
    "float16": 1,
    "int32": 2,
    "uint8": 3,
    "int64": 4,
    "bool": 6,
    "int16": 7,
    "int8": 9,
    "float64": 10,
    "uint16": 16,
    "int4": 17,
}

# LiteRT gives no delegate a subgraph whose name starts so.
NO_DELEGATE = "VALIDATION:"

SAME, VALID = 0, 1
# A mode of MIRROR_PAD.
REFLECT = 0
# Fused activations, by the range that they clip to.
NO_ACTIVATION = 0
ACTIVATIONS = {(0.0, float("inf")): 1, (-1.0, 1.0): 2, (0.0, 6.0): 3}

# The enum BuiltinOperator.
OPERATORS = {
    "ABS": 101,
    "ADD": 0,
    "ARG_MAX": 56,
    "ARG_MIN": 79,
    "AVERAGE_POOL_2D": 1,
    "BATCH_MATMUL": 126,
    "CAST": 53,
    "CEIL": 104,
    "CONCATENATION": 2,
    "CONV_2D": 3,
    "COS": 108,
    "CUMSUM": 128,
    "DEPTHWISE_CONV_2D": 4,
    "DEPTH_TO_SPACE": 5,
    "DEQUANTIZE": 6,
    "DIV": 42,
    "DYNAMIC_UPDATE_SLICE": 151,
    "ELU": 111,
    "EMBEDDING_LOOKUP": 7,
    "EQUAL": 71,
    "EXP": 47,
    "EXPAND_DIMS": 70,
    "FLOOR": 8,
    "FLOOR_DIV": 90,
    "FLOOR_MOD": 95,
    "FULLY_CONNECTED": 9,
    "GATHER": 36,
    "GELU": 150,
    "GREATER": 61,
    "GREATER_EQUAL": 62,
    "HARD_SWISH": 117,
    "IF": 118,
    "LEAKY_RELU": 98,
    "LESS": 58,
    "LESS_EQUAL": 63,
    "LOCAL_RESPONSE_NORMALIZATION": 13,
    "LOG": 73,
    "LOGICAL_AND": 86,
    "LOGICAL_NOT": 87,
    "LOGICAL_OR": 84,
    "LOGISTIC": 14,
    "MAXIMUM": 55,
    "MAX_POOL_2D": 17,
    "MEAN": 40,
    "MINIMUM": 57,
    "MIRROR_PAD": 100,
    "MUL": 18,
    "NEG": 59,
    "NON_MAX_SUPPRESSION_V4": 120,
    "PAD": 34,
    "PADV2": 60,
    "POW": 78,
    "PRELU": 54,
    "QUANTIZE": 114,
    "RANDOM_STANDARD_NORMAL": 146,
    "RANDOM_UNIFORM": 148,
    "RANGE": 96,
    "REDUCE_MAX": 82,
    "REDUCE_MIN": 89,
    "REDUCE_PROD": 81,
    "RELU": 19,
    "RELU6": 21,
    "RELU_N1_TO_1": 20,
    "RESHAPE": 22,
    "RESIZE_BILINEAR": 23,
    "RESIZE_NEAREST_NEIGHBOR": 97,
    "ROUND": 116,
    "SCATTER_ND": 122,
    "SELECT_V2": 123,
    "SHAPE": 77,
    "SIN": 66,
    "SLICE": 65,
    "SOFTMAX": 25,
    "SQRT": 75,
    "SQUEEZE": 43,
    "STRIDED_SLICE": 45,
    "SUB": 41,
    "SUM": 74,
    "TANH": 28,
    "TILE": 69,
    "TOPK_V2": 48,
    "TRANSPOSE": 39,
    "TRANSPOSE_CONV": 67,
    "WHERE": 109,
    "WHILE": 119,
}

BuiltinOptions = Union()
AddOptions = BuiltinOptions.member("AddOptions", 11, fused_activation_function=BYTE)
ArgMaxOptions = BuiltinOptions.member("ArgMaxOptions", 40, output_type=BYTE)
ArgMinOptions = BuiltinOptions.member("ArgMinOptions", 57, output_type=BYTE)
BatchMatMulOptions = BuiltinOptions.member("BatchMatMulOptions", 101, adj_x=BOOL, adj_y=BOOL)
CastOptions = BuiltinOptions.member("CastOptions", 37, in_data_type=BYTE, out_data_type=BYTE)
ConcatenationOptions = BuiltinOptions.member(
    "ConcatenationOptions", 10, axis=INT, fused_activation_function=BYTE
)
Conv2DOptions = BuiltinOptions.member(
    "Conv2DOptions",
    1,
    padding=BYTE,
    stride_w=INT,
    stride_h=INT,
    fused_activation_function=BYTE,
    dilation_w_factor=INT,
    dilation_h_factor=INT,
)
CumsumOptions = BuiltinOptions.member("CumsumOptions", 102, exclusive=BOOL, reverse=BOOL)
DepthToSpaceOptions = BuiltinOptions.member("DepthToSpaceOptions", 94, block_size=INT)
DepthwiseConv2DOptions = BuiltinOptions.member(
    "DepthwiseConv2DOptions",
    2,
    padding=BYTE,
    stride_w=INT,
    stride_h=INT,
    depth_multiplier=INT,
    fused_activation_function=BYTE,
    dilation_w_factor=INT,
    dilation_h_factor=INT,
)
DivOptions = BuiltinOptions.member("DivOptions", 29, fused_activation_function=BYTE)
FullyConnectedOptions = BuiltinOptions.member(
    "FullyConnectedOptions",
    8,
    fused_activation_function=BYTE,
    weights_format=BYTE,
    keep_num_dims=BOOL,
    asymmetric_quantize_inputs=BOOL,
)
GatherOptions = BuiltinOptions.member("GatherOptions", 23, axis=INT, batch_dims=INT)
GeluOptions = BuiltinOptions.member("GeluOptions", 116, approximate=BOOL)
IfOptions = BuiltinOptions.member("IfOptions", 92, then_subgraph_index=INT, else_subgraph_index=INT)
LeakyReluOptions = BuiltinOptions.member("LeakyReluOptions", 75, alpha=FLOAT)
LocalResponseNormalizationOptions = BuiltinOptions.member(
    "LocalResponseNormalizationOptions", 13, radius=INT, bias=FLOAT, alpha=FLOAT, beta=FLOAT
)
MirrorPadOptions = BuiltinOptions.member("MirrorPadOptions", 77, mode=BYTE)
MulOptions = BuiltinOptions.member("MulOptions", 21, fused_activation_function=BYTE)
Pool2DOptions = BuiltinOptions.member(
    "Pool2DOptions",
    5,
    padding=BYTE,
    stride_w=INT,
    stride_h=INT,
    filter_width=INT,
    filter_height=INT,
    fused_activation_function=BYTE,
)
RandomOptions = BuiltinOptions.member("RandomOptions", 114, seed=LONG)
ReducerOptions = BuiltinOptions.member("ReducerOptions", 27, keep_dims=BOOL)
ReshapeOptions = BuiltinOptions.member("ReshapeOptions", 17, new_shape=Vector(INT))
ResizeBilinearOptions = BuiltinOptions.member(
    "ResizeBilinearOptions",
    15,
    new_height=UNUSED,
    new_width=UNUSED,
    align_corners=BOOL,
    half_pixel_centers=BOOL,
)
ResizeNearestNeighborOptions = BuiltinOptions.member(
    "ResizeNearestNeighborOptions", 74, align_corners=BOOL, half_pixel_centers=BOOL
)
ShapeOptions = BuiltinOptions.member("ShapeOptions", 55, out_type=BYTE)
SoftmaxOptions = BuiltinOptions.member("SoftmaxOptions", 9, beta=FLOAT)
SqueezeOptions = BuiltinOptions.member("SqueezeOptions", 30, squeeze_dims=Vector(INT))
StridedSliceOptions = BuiltinOptions.member(
    "StridedSliceOptions",
    32,
    begin_mask=INT,
    end_mask=INT,
    ellipsis_mask=INT,
    new_axis_mask=INT,
    shrink_axis_mask=INT,
    offset=BOOL,
)
SubOptions = BuiltinOptions.member("SubOptions", 28, fused_activation_function=BYTE)
TransposeConvOptions = BuiltinOptions.member(
    "TransposeConvOptions",
    49,
    padding=BYTE,
    stride_w=INT,
    stride_h=INT,
    fused_activation_function=BYTE,
)
WhileOptions = BuiltinOptions.member(
    "WhileOptions", 93, cond_subgraph_index=INT, body_subgraph_index=INT
)

# The structure of a file.
Buffer = TableType("Buffer", data=Vector(UBYTE, alignment=16), offset=ULONG, size=ULONG)
QuantizationDetails = Union()
BlockwiseQuantization = QuantizationDetails.member(
    "BlockwiseQuantization", 2, scales=INT, zero_points=INT, block_size=INT
)
QuantizationParameters = TableType(
    "QuantizationParameters",
    min=Vector(FLOAT),
    max=Vector(FLOAT),
    scale=Vector(FLOAT),
    zero_point=Vector(LONG),
    details=QuantizationDetails,
    quantized_dimension=INT,
)
SparseIndexVector = Union()
Int32Vector = SparseIndexVector.member("Int32Vector", 1, values=Vector(INT))
Uint16Vector = SparseIndexVector.member("Uint16Vector", 2, values=Vector(USHORT))
Uint8Vector = SparseIndexVector.member("Uint8Vector", 3, values=Vector(UBYTE))
DimensionMetadata = TableType(
    "DimensionMetadata",
    format=BYTE,
    dense_size=INT,
    array_segments=SparseIndexVector,
    array_indices=SparseIndexVector,
)
SparsityParameters = TableType(
    "SparsityParameters",
    traversal_order=Vector(INT),
    block_map=Vector(INT),
    dim_metadata=Vector(DimensionMetadata),
)
Tensor = TableType(
    "Tensor",
    shape=Vector(INT),
    type=BYTE,
    buffer=UINT,
    name=STRING,
    quantization=QuantizationParameters,
    is_variable=BOOL,
    sparsity=SparsityParameters,
    shape_signature=Vector(INT),
    has_rank=BOOL,
    variant_tensors=UNUSED,
    external_buffer=UINT,
)
OperatorCode = TableType(
    "OperatorCode", deprecated_builtin_code=BYTE, custom_code=STRING, version=INT, builtin_code=INT
)
BuiltinOptions2 = Union()
Operator = TableType(
    "Operator",
    opcode_index=UINT,
    inputs=Vector(INT),
    outputs=Vector(INT),
    builtin_options=BuiltinOptions,
    custom_options=Vector(UBYTE),
    custom_options_format=UNUSED,
    mutating_variable_inputs=UNUSED,
    intermediates=Vector(INT),
    large_custom_options_offset=ULONG,
    large_custom_options_size=ULONG,
    builtin_options_2=BuiltinOptions2,
)
SubGraph = TableType(
    "SubGraph",
    tensors=Vector(Tensor),
    inputs=Vector(INT),
    outputs=Vector(INT),
    operators=Vector(Operator),
    name=STRING,
)
TensorMap = TableType("TensorMap", name=STRING, tensor_index=UINT)
SignatureDef = TableType(
    "SignatureDef",
    inputs=Vector(TensorMap),
    outputs=Vector(TensorMap),
    signature_key=STRING,
    deprecated_tag=UNUSED,
    subgraph_index=UINT,
)
Metadata = TableType("Metadata", name=STRING, buffer=UINT)
Model = TableType(
    "Model",
    version=UINT,
    operator_codes=Vector(OperatorCode),
    subgraphs=Vector(SubGraph),
    description=STRING,
    buffers=Vector(Buffer),
    metadata_buffer=UNUSED,
    metadata=Vector(Metadata),
    signature_defs=Vector(SignatureDef),
)
