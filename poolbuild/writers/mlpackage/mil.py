"""The types, values and operations of an ML Program, as messages of Apple's MIL.proto.

A message is copied into the one that holds it, so cached ones are safe to share.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from poolbuild.encoding.schemas import coreml_schema
from poolbuild.ir.sizes import Shape, Symbolic
from poolbuild.ir.tensors import Array

MIL = coreml_schema("MIL")
# Apple's classes come without type annotations.
Block: TypeAlias = Any
Value: TypeAlias = Any
ValueType: TypeAlias = Any

_WEIGHTS_FILE = "@model_path/weights/weight.bin"
# The field of TensorValue that lists each type. The other types are stored as bytes.
_LIST_FIELDS = {"bool": "bools", "float32": "floats", "int32": "ints"}


@lru_cache(maxsize=1024)
def tensor_type(dtype: str, shape: Shape) -> ValueType:
    sizes: list[dict[str, Any]] = [
        {"unknown": {}} if isinstance(n, Symbolic) else {"constant": {"size": n}} for n in shape
    ]
    return MIL.ValueType(
        tensorType={"dataType": dtype.upper(), "rank": len(shape), "dimensions": sizes}
    )


def state_type(dtype: str, shape: Shape) -> ValueType:
    return MIL.ValueType(stateType={"wrappedType": tensor_type(dtype, shape)})


def scores_by_label_type() -> ValueType:
    return MIL.ValueType(
        dictionaryType={
            "keyType": tensor_type("string", ()),
            "valueType": tensor_type("float64", ()),
        }
    )


def string_value(text: str) -> Value:
    value = MIL.Value(type=tensor_type("string", ()))
    value.immediateValue.tensor.strings.values.append(text)
    return value


def array_value(array: Array) -> Value:
    dtype = array.dtype.name
    tensor: dict[str, Any]
    if dtype in _LIST_FIELDS:
        tensor = {_LIST_FIELDS[dtype]: {"values": array.ravel().tolist()}}
    else:
        tensor = {"bytes": {"values": array.tobytes()}}
    return MIL.Value(type=tensor_type(dtype, array.shape), immediateValue={"tensor": tensor})


def blob_value(value_type: ValueType, offset: int) -> Value:
    return MIL.Value(type=value_type, blobFileValue={"fileName": _WEIGHTS_FILE, "offset": offset})


def string_list_value(texts: Sequence[str]) -> Value:
    list_type = {"type": tensor_type("string", ()), "length": {"constant": {"size": len(texts)}}}
    items = [string_value(text) for text in texts]
    return MIL.Value(type={"listType": list_type}, immediateValue={"list": {"values": items}})


def add_operation(
    block: Block,
    op_type: str,
    inputs: Mapping[str, Sequence[str | Value]],
    outputs: Mapping[str, ValueType],
    blocks: Sequence[Block] = (),
    **attributes: Value,
) -> None:
    """An input is a variable's name, or a value. The operation is named after its first output."""
    operation = block.operations.add(type=op_type, blocks=blocks)
    for parameter, sources in inputs.items():
        arguments = operation.inputs[parameter].arguments
        for source in sources:
            if isinstance(source, str):
                arguments.add(name=source)
            else:
                arguments.add(value=source)
    for name, value_type in outputs.items():
        operation.outputs.add(name=name, type=value_type)
    if outputs:
        operation.attributes["name"].CopyFrom(string_value(next(iter(outputs))))
    for name, value in attributes.items():
        operation.attributes[name].CopyFrom(value)
