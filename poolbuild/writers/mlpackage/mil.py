"""The messages of Apple's MIL.proto, encoded directly. The numbers are its field numbers.

Loading the generated classes would take longer than converting a small model.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from poolbuild.encoding.wire import delimited, integer, packed, text
from poolbuild.ir.sizes import Shape, Varying
from poolbuild.ir.tensors import Array

DATA_TYPES = {
    "bool": 1,
    "string": 2,
    "float16": 10,
    "float32": 11,
    "float64": 12,
    "int8": 21,
    "int32": 23,
    "uint32": 33,
}
WEIGHTS_FILE = "@model_path/weights/weight.bin"


def _entry(number: int, key: str, value: bytes) -> bytes:
    """One entry of a map field."""
    return delimited(number, text(1, key), delimited(2, value))


@lru_cache(maxsize=1024)
def tensor_type(dtype: str, shape: Shape) -> bytes:
    sizes = (
        delimited(3, delimited(2) if isinstance(n, Varying) else delimited(1, integer(1, n)))
        for n in shape
    )
    return delimited(1, integer(1, DATA_TYPES[dtype]), integer(2, len(shape)), *sizes)


def named(name: str, value_type: bytes) -> bytes:
    return text(1, name) + delimited(2, value_type)


def _immediate(value_type: bytes, tensor: bytes) -> bytes:
    return delimited(2, value_type) + delimited(3, delimited(1, tensor))


def string_value(value: str) -> bytes:
    return _immediate(tensor_type("string", ()), delimited(4, text(1, value)))


def _packed_integers(array: Array) -> bytes:
    """Field 1. Index tables can have millions of entries, which numpy encodes all at once."""
    values = array.astype(np.int64).ravel()
    if values.size < 256 or values.min() < 0:
        return packed(1, values.tolist())
    groups = values.astype(np.uint32)[:, None] >> np.arange(0, 32, 7, dtype=np.uint32)
    is_written = groups > 0
    is_written[:, 0] = True
    octets = (groups & 0x7F).astype(np.uint8) | (groups > 0x7F) * np.uint8(0x80)
    return delimited(1, octets[is_written].tobytes())


def array_value(array: Array) -> bytes:
    dtype = array.dtype.name
    if dtype in ("int32", "bool"):
        tensor = delimited(2 if dtype == "int32" else 3, _packed_integers(array))
    else:
        tensor = delimited(1 if dtype == "float32" else 7, delimited(1, array.tobytes()))
    return _immediate(tensor_type(dtype, array.shape), tensor)


def blob_value(value_type: bytes, offset: int) -> bytes:
    return delimited(2, value_type) + delimited(5, text(1, WEIGHTS_FILE), integer(2, offset))


def string_list_value(values: Sequence[str]) -> bytes:
    length = delimited(2, delimited(1, integer(1, len(values))))
    list_type = delimited(2, delimited(1, tensor_type("string", ())), length)
    items = (delimited(1, string_value(value)) for value in values)
    return delimited(2, list_type) + delimited(3, delimited(3, *items))


SCORES_BY_LABEL = delimited(
    4, delimited(1, tensor_type("string", ())), delimited(2, tensor_type("float64", ()))
)


@lru_cache(maxsize=1024)
def _argument(parameter: str, *sources: str | bytes) -> bytes:
    return _entry(2, parameter, b"".join(map(_binding, sources)))


def _binding(source: str | bytes) -> bytes:
    return delimited(1, text(1, source) if isinstance(source, str) else delimited(2, source))


def operation(
    op_type: str,
    inputs: Mapping[str, Sequence[str | bytes]],
    outputs: dict[str, bytes],
    attributes: dict[str, bytes] | None = None,
) -> bytes:
    """An operation, as a field of its block. An input is a variable's name, or a value."""
    values = {"name": string_value(next(iter(outputs))), **(attributes or {})}
    return delimited(
        3,
        text(1, op_type),
        *(_argument(key, *inputs[key]) for key in sorted(inputs)),
        *(delimited(3, named(name, value_type)) for name, value_type in outputs.items()),
        *(_entry(5, key, values[key]) for key in sorted(values)),
    )


def program(
    opset: str, inputs: Sequence[bytes], operations: Sequence[bytes], outputs: Sequence[str]
) -> bytes:
    """The Model message's mlProgram field."""
    block = b"".join([*(text(2, name) for name in outputs), *operations])
    function = b"".join(
        [*(delimited(1, i) for i in inputs), text(2, opset), _entry(3, opset, block)]
    )
    return delimited(502, integer(1, 1), _entry(2, "main", function))
