"""Running an ML Program. Each op computes in single precision and rounds to its declared type."""

from __future__ import annotations

import math
import struct
from collections import ChainMap, Counter
from collections.abc import MutableMapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from poolbuild.ir.tensors import Array
from poolbuild.verify.coreml.program_ops import OPS

_Values: TypeAlias = MutableMapping[str, Array]

_DATA_TYPES = {
    1: "bool",
    2: "str",
    10: "float16",
    11: "float32",
    21: "int8",
    23: "int32",
    25: "int4",
    31: "uint8",
    33: "uint32",
    35: "uint4",
}
_BLOB_TYPES = {
    1: "float16",
    2: "float32",
    3: "uint8",
    4: "int8",
    8: "int4",
    11: "uint4",
    14: "int32",
}


def _type(value_type: Any) -> tuple[str, list[int | None]]:
    tensor = value_type.tensorType
    sizes = [d.constant.size if d.HasField("constant") else None for d in tensor.dimensions]
    return _DATA_TYPES[tensor.dataType], sizes


def _elements(data: bytes, dtype: str, shape: Any) -> Array:
    if dtype not in ("int4", "uint4"):
        return np.frombuffer(data, dtype)
    pairs = np.frombuffer(data, np.uint8)
    halves = np.stack([pairs % 16, pairs // 16], 1).reshape(-1)[: math.prod(shape)].astype(np.int8)
    return np.where(halves > 7, halves - 16, halves) if dtype == "int4" else halves


def _value(value: Any, folder: Path) -> Any:
    dtype, shape = _type(value.type)
    if value.HasField("blobFileValue"):
        path = folder / value.blobFileValue.fileName.removeprefix("@model_path/")
        with open(path, "rb") as stream:
            stream.seek(value.blobFileValue.offset)
            sentinel, code, size, offset = struct.unpack("<IIQQ", stream.read(24))
            if sentinel != 0xDEADBEEF or _BLOB_TYPES.get(code) != dtype or offset % 64:
                raise ValueError(f"{path.name} has a bad record at {value.blobFileValue.offset}")
            stream.seek(offset)
            flat: Any = _elements(stream.read(size), dtype, shape)
    else:
        tensor = value.immediateValue.tensor
        field = tensor.WhichOneof("value")
        stored = getattr(tensor, field).values
        flat = (
            _elements(stored, dtype, shape) if field == "bytes" else np.array(list(stored), dtype)
        )
    return flat.reshape(shape)


def _argument(value: Any) -> Any:
    if value.dtype.kind == "U":
        return str(value)
    return value.astype(np.float32) if value.dtype == np.float16 else value


def _sources(operation: Any) -> list[str]:
    """The variables that it reads, in its blocks too."""
    names = [b.name for given in operation.inputs.values() for b in given.arguments if b.name]
    for block in operation.blocks:
        own = {x.name for x in block.inputs} | {
            x.name for op in block.operations for x in op.outputs
        }
        read = [*(name for inner in block.operations for name in _sources(inner)), *block.outputs]
        names += [name for name in read if name not in own]
    return names


def class_labels(program: Any) -> list[str]:
    function = program.functions["main"]
    last = function.block_specializations[function.opset].operations[-1]
    if last.type != "classify":
        return []
    items = last.inputs["classes"].arguments[0].value.immediateValue.list.values
    return [item.immediateValue.tensor.strings.values[0] for item in items]


def run_program(
    program: Any, folder: Path, inputs: dict[str, Array], wanted: Sequence[str]
) -> dict[str, Array]:
    function = program.functions["main"]
    needed, operations = Counter(wanted), []
    for operation in reversed(function.block_specializations[function.opset].operations):
        if any(output.name in needed for output in operation.outputs):
            needed.update(_sources(operation))
            operations.append(operation)
    values = {p.name: inputs[p.name].astype(_type(p.type)[0]) for p in function.inputs}
    for operation in reversed(operations):
        if operation.type == "classify":
            values[operation.outputs[1].name] = values[_sources(operation)[0]]
            continue
        _run(operation, values, folder)
        for source in _sources(operation):
            needed[source] -= 1
            if not needed[source]:
                del values[source]
    return {name: values[name] for name in wanted if name in values}


def _declared(variable: Any, result: Any) -> Array:
    dtype, shape = _type(variable.type)
    value = np.asarray(result, dtype)
    sizes = zip(shape, value.shape, strict=False)
    if len(shape) != value.ndim or any(size not in (None, real) for size, real in sizes):
        raise ValueError(f"{variable.name} is {list(value.shape)}, not the declared {shape}")
    return value


def _run(operation: Any, values: _Values, folder: Path) -> None:
    results = _results(operation, values, folder)
    for output, result in zip(operation.outputs, results, strict=True):
        values[output.name] = _declared(output, result)


def _run_block(block: Any, given: Sequence[Any], outer: _Values, folder: Path) -> list[Any]:
    own = {x.name: _declared(x, value) for x, value in zip(block.inputs, given, strict=True)}
    values = ChainMap(own, outer)
    for operation in block.operations:
        _run(operation, values, folder)
    return [values[name] for name in block.outputs]


def _results(operation: Any, values: _Values, folder: Path) -> Sequence[Any]:
    if operation.type == "cond":
        holds = values[operation.inputs["pred"].arguments[0].name]
        return _run_block(operation.blocks[0 if holds else 1], [], values, folder)
    if operation.type == "while_loop":
        condition, body = operation.blocks
        variables = [values[b.name] for b in operation.inputs["loop_vars"].arguments]
        while _run_block(condition, variables, values, folder)[0]:
            variables = _run_block(body, variables, values, folder)
        return variables
    if operation.type == "const":
        return [_value(operation.attributes["val"], folder)]
    if operation.type not in OPS:
        raise ValueError(f"the evaluator lacks the op {operation.type}")
    # The inputs of a constexpr op are among its attributes.
    attributes = ((key, value) for key, value in operation.attributes.items() if key != "name")
    arguments = {key: _argument(_value(value, folder)) for key, value in attributes}
    for parameter, given in operation.inputs.items():
        bound = [
            _argument(values[b.name] if b.name else _value(b.value, folder))
            for b in given.arguments
        ]
        arguments[parameter] = bound if parameter == "values" else bound[0]
    result = OPS[operation.type](**arguments)
    return result if isinstance(result, list) else [result]
