"""The types and the constants of an ML Program."""

from __future__ import annotations

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from poolbuild.encoding.mapping import mapped
from poolbuild.ir.tensors import Array
from poolbuild.verify.kernels import cast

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


class Variable(NamedTuple):
    """A name, and its declared type. A size that is open is None."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]

    def holding(self, result: Any) -> Array:
        """The result in this type. Halves are held as the float32 of the same value."""
        if self.dtype == "float16":
            value = cast(cast(np.asarray(result), "float16"), "float32")
        else:
            value = np.asarray(result, self.dtype)
        return self.checked(value)

    def checked(self, value: Array) -> Array:
        sizes = zip(self.shape, value.shape, strict=False)
        if self.shape != value.shape and (
            len(self.shape) != value.ndim or any(size not in (None, real) for size, real in sizes)
        ):
            declared = list(self.shape)
            raise ValueError(f"{self.name} is {list(value.shape)}, not the declared {declared}")
        return value


def variable(name: str, value_type: Any) -> Variable:
    is_state = value_type.HasField("stateType")
    tensor = (value_type.stateType.wrappedType if is_state else value_type).tensorType
    sizes = (d.constant.size if d.HasField("constant") else None for d in tensor.dimensions)
    return Variable(name, _DATA_TYPES[tensor.dataType], tuple(sizes))


class Constants:
    """Reads the values of one program, which may lie in files within its `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, memoryview] = {}

    def read(self, value: Any) -> Any:
        """Halves come as float32, and a string as such."""
        _, dtype, shape = variable("", value.type)
        if value.HasField("blobFileValue"):
            flat: Any = _elements(self._blob(value.blobFileValue, dtype), dtype, shape)
        else:
            tensor = value.immediateValue.tensor
            field = tensor.WhichOneof("value")
            stored = getattr(tensor, field).values
            is_packed = field == "bytes"
            flat = _elements(stored, dtype, shape) if is_packed else np.array(list(stored), dtype)
        flat = cast(flat, "float32") if dtype == "float16" else flat
        return str(flat.reshape(shape)) if dtype == "str" else flat.reshape(shape)

    def _blob(self, blob: Any, dtype: str) -> memoryview:
        name = blob.fileName.removeprefix("@model_path/")
        if name not in self._files:
            with open(self._folder / name, "rb") as stream:
                self._files[name] = mapped(stream)
        sentinel, code, size, offset = struct.unpack_from("<IIQQ", self._files[name], blob.offset)
        if sentinel != 0xDEADBEEF or _BLOB_TYPES.get(code) != dtype or offset % 64:
            raise ValueError(f"{Path(name).name} has a bad record at {blob.offset}")
        return self._files[name][offset : offset + size]


def _elements(data: bytes | memoryview, dtype: str, shape: Any) -> Array:
    if dtype not in ("int4", "uint4"):
        return np.frombuffer(data, dtype)
    pairs = np.frombuffer(data, np.uint8)
    halves = np.stack([pairs % 16, pairs // 16], 1).reshape(-1)[: math.prod(shape)].astype(np.int8)
    return np.where(halves > 7, halves - 16, halves) if dtype == "int4" else halves
