"""Which operators LiteRT 2.4's GPU accelerator declines, of those that we write, and why."""

from __future__ import annotations

from collections.abc import Container

from poolbuild.writers.tflite.subgraph import Operator, Subgraph, op_names

_LACKED = op_names(
    "ARG_MIN EXPAND_DIMS IF LOCAL_RESPONSE_NORMALIZATION NON_MAX_SUPPRESSION_V4 "
    "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE SCATTER_ND SHAPE SQUEEZE WHERE WHILE"
)
_MOVES = op_names(
    "CAST CONCATENATION DYNAMIC_UPDATE_SLICE GATHER PAD PADV2 RESHAPE SELECT_V2 SLICE "
    "STRIDED_SLICE TRANSPOSE"
)
_COMPARISONS = op_names("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL")
_ARITHMETIC = op_names("ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW SUB")
BINARY = _COMPARISONS | _ARITHMETIC | {"LOGICAL_AND", "LOGICAL_OR"}
_ON_INTEGERS = (_MOVES | _COMPARISONS | _ARITHMETIC - {"POW"}).union(
    op_names("ABS ARG_MAX EMBEDDING_LOOKUP NEG REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM TILE")
)
# These take more than one computed tensor. Any other needs its parameters as constants.
_OF_SEVERAL = BINARY.union(
    op_names(
        "BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D DYNAMIC_UPDATE_SLICE FULLY_CONNECTED "
        "EMBEDDING_LOOKUP GATHER SELECT_V2 TRANSPOSE_CONV"
    )
)
_OF_A_CONSTANT = BINARY.union(
    op_names("CONCATENATION DEQUANTIZE DYNAMIC_UPDATE_SLICE GATHER SELECT_V2 TRANSPOSE_CONV")
)
_TAKEN_BY = {
    "int32": _ON_INTEGERS,
    "uint16": _MOVES | _COMPARISONS,
}
_FEWEST_AXES = {"MIRROR_PAD": 3, "PAD": 3, "PADV2": 3, "TRANSPOSE": 2}
# The first version that it declines, for the ops of which the CPU has such a version.
DECLINED_VERSIONS = {
    "AVERAGE_POOL_2D": 3,
    "CONV_2D": 7,
    "DEPTHWISE_CONV_2D": 7,
    "EQUAL": 3,
    "GREATER_EQUAL": 3,
    "LESS": 3,
    "MAX_POOL_2D": 3,
    "RESIZE_BILINEAR": 4,
    "RESIZE_NEAREST_NEIGHBOR": 4,
    "TRANSPOSE_CONV": 4,
}
_WIDE = ("int64", "float64")


def has_op(name: str) -> bool:
    return name not in _LACKED


def is_never_taken(subgraph: Subgraph, operator: Operator) -> bool:
    """By any GPU back end, at any size."""
    return _for_its_tensors(subgraph, operator) is not None


def halves_of(subgraph: Subgraph) -> set[int]:
    """The weights that are stored in fp16, which the GPU takes for constants."""
    widening = (x for x in subgraph.operators if x.name == "DEQUANTIZE")
    return {x.outputs[0] for x in widening if subgraph.dtype(x.inputs[0]) == "float16"}


def why_declined(subgraph: Subgraph, operator: Operator, halves: Container[int]) -> str | None:
    if cause := _for_its_tensors(subgraph, operator):
        return cause
    name, inputs = operator.name, operator.inputs
    computed = [x for x in inputs if not subgraph.is_constant(x) and x not in halves]
    if name == "GATHER" and inputs[0] in halves:
        return "the GPU looks nothing up in a table that is stored in fp16"
    if len(computed) > 2 and name not in _MOVES:
        return f"the GPU needs the bias of {name} as a constant"
    if inputs[0] not in computed and (name not in _OF_A_CONSTANT or not computed):
        return None if name == "DEQUANTIZE" else f"the GPU has no {name} of a constant"
    for dtype in {subgraph.dtype(x) for x in computed} & _TAKEN_BY.keys():
        if name not in _TAKEN_BY[dtype]:
            return f"the GPU has no {name} of {dtype}"
    return None if has_form(subgraph, operator) else f"the GPU lacks this form of {name}"


def _for_its_tensors(subgraph: Subgraph, operator: Operator) -> str | None:
    name, inputs = operator.name, operator.inputs
    if name in _LACKED or operator.version > 1:
        return f"the GPU has no {name}"
    for tensor in (*inputs, *operator.outputs):
        if len(subgraph.shape(tensor)) > 4:
            return "the GPU holds no tensor of more than four axes"
        if (dtype := subgraph.dtype(tensor)) in _WIDE and not subgraph.is_constant(tensor):
            return f"the GPU has no {dtype}"
    if len(subgraph.shape(inputs[0])) < _FEWEST_AXES.get(name, 0):
        return f"the GPU has no {name} of so few axes"
    parameters = (
        inputs[:1] if name == "TRANSPOSE_CONV" else () if name in _OF_SEVERAL else inputs[1:]
    )
    if not all(map(subgraph.is_constant, parameters)):
        return f"the GPU needs the parameters of {name} as constants"
    return None


def has_form(subgraph: Subgraph, operator: Operator) -> bool:
    """At every size of its tensors."""
    name, inputs = operator.name, operator.inputs
    if name in BINARY:
        if inputs[0] == inputs[1]:
            return name in ("ADD", "MUL")
        ranks = [len(subgraph.shape(x)) for x in inputs if not subgraph.is_constant(x)]
        if min(ranks, default=0) == 0 < max(ranks, default=0):
            return False
        numbers = (x for x in inputs if subgraph.is_constant(x) and set(subgraph.shape(x)) <= {1})
        return all(subgraph.dtype(x) not in ("bool", "int64") for x in numbers)
    if name == "SELECT_V2":
        result = subgraph.open_shape(operator.outputs[0])
        for x in inputs[1:]:
            shape = subgraph.open_shape(x)
            if shape not in (result, (), (1,)) or (len(shape) == 2 and not subgraph.is_constant(x)):
                return False
    if name == "BATCH_MATMUL":
        a, b = ((1, 1, *subgraph.open_shape(x)[:-2])[-2:] for x in inputs)
        return a == b
    if name == "STRIDED_SLICE" and inputs[3] in subgraph.literals:
        return len(subgraph.shape(inputs[0])) > 2 and bool((subgraph.literals[inputs[3]] > 0).all())
    return True
