"""Parsing an ONNX file while its weights stay where they are, as views of the mapped file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from poolbuild import file_roles, limits
from poolbuild.encoding import wire
from poolbuild.encoding.schemas import onnx_schema
from poolbuild.errors import ModelError
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.tensors import Array, check_size
from poolbuild.readers.assembly import Assembly
from poolbuild.readers.onnx.element_types import NARROW_TYPES, element_type, storage_of, widened
from poolbuild.readers.onnx.external_data import NESTED, inside_folder, offset_and_length
from poolbuild.readers.source_files import FETCH_AGAIN, damaged, map_file

_FLOAT_DATA, _RAW_DATA, _DOC_STRING = 4, 9, 12
_EXTERNAL = 1
# Below this, letting protobuf copy a message is cheaper than looking inside it.
_WORTH_MAPPING = 2048
# A tensor's payload is cut out before parsing, and its doc_string then says where it lies.
_MAPPED = "\0mapped "


class OnnxFile:
    """A parsed ONNX model, whose tensors become constants without being copied."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._external: dict[str, memoryview] = {}
        file = assembly.source.files[file_roles.GRAPH]
        self._data = map_file(file)
        try:
            slim = self._without_payloads(0, len(self._data), "model", 0)
            self.model = onnx_schema().ModelProto.FromString(slim)
        except (wire.WireError, DecodeError) as error:
            raise damaged(file, "an ONNX model", error) from None
        if not self.model.HasField("graph"):
            raise damaged(file, "an ONNX model", "it has no graph")

    def _without_payloads(self, start: int, end: int, kind: str, depth: int) -> bytes:
        if depth > limits.NESTING:
            raise wire.WireError(f"it nests deeper than the limit of {limits.NESTING}")
        fields = list(wire.fields(self._data, start, end))
        payloads = [field for field in fields if field.number in (_FLOAT_DATA, _RAW_DATA)]
        if kind == "tensor" and len(payloads) == 1:
            (cut,) = payloads
            place = wire.delimited(_DOC_STRING, f"{_MAPPED}{cut.payload} {cut.end}".encode())
            return b"".join((self._data[start : cut.start], self._data[cut.end : end], place))
        parts: list[bytes | memoryview] = []
        for field in fields:
            inner = NESTED[kind].get(field.number)
            if inner in NESTED and field.end - field.payload >= _WORTH_MAPPING:
                slim = self._without_payloads(field.payload, field.end, inner, depth + 1)
                parts.append(wire.delimited(field.number, slim))
            else:
                parts.append(self._data[field.start : field.end])
        return b"".join(parts)

    def constant(self, tensor: Any) -> Node:
        shape, code = tuple(tensor.dims), tensor.data_type
        dtype, field, needed = storage_of(code, shape)
        if min(shape, default=0) < 0:
            raise ModelError(f"the tensor {tensor.name!r} has the shape {list(shape)}", FETCH_AGAIN)
        check_size(shape)
        payload: bytes | memoryview | Array
        if tensor.data_location == _EXTERNAL:
            stored = self._external_bytes(tensor, needed)
            if isinstance(stored, ModelError):
                if not element_type(code).startswith("float"):
                    raise stored
                return self._assembly.absent_weights(shape, stored)
            payload = stored
        elif place := _mapped_span(tensor.doc_string):
            payload = self._data[place]
        elif tensor.HasField("raw_data"):
            payload = tensor.raw_data
        else:
            values = np.array(getattr(tensor, field))
            payload = values.astype(np.uint16 if dtype == "float16" else dtype).tobytes()
        if len(payload) != needed:
            raise ModelError(
                f"the tensor {tensor.name!r} of shape {list(shape)} needs {needed:,} bytes "
                f"and holds {len(payload):,}",
                FETCH_AGAIN,
            )
        stored_values = np.frombuffer(payload, np.dtype(dtype).newbyteorder("<"))
        if code in NARROW_TYPES:
            stored_values = widened(stored_values, code)[: math.prod(shape)]
        return constant(stored_values.reshape(shape))

    def _external_bytes(self, tensor: Any, needed: int) -> memoryview | ModelError:
        """The tensor's bytes, or the error to raise if the model turns out to need them."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = inside_folder(str(entries.get("location", "")))
        if location is None:
            raise ModelError(
                f"the external data of {tensor.name!r} is outside the model's folder: "
                f"{entries.get('location', '')!r}",
                "save the model again with its data beside it",
            )
        file = self._assembly.source.files.get(file_roles.named(file_roles.EXTERNAL, location))
        if file is None:
            return ModelError(
                f"its external data file {location!r} is missing",
                "put that file beside the model; exporters write the two together",
                file=self._assembly.file,
            )
        if location not in self._external:
            try:
                self._external[location] = map_file(file)
            except ModelError as error:
                return error
        data = self._external[location]
        if (span := offset_and_length(entries)) is None:
            raise ModelError(f"the tensor {tensor.name!r} has a bad offset or length", FETCH_AGAIN)
        offset, length = span
        end = offset + (length or needed)
        if end > len(data):
            return ModelError(
                f"the external data is too short: {tensor.name!r} ends at byte {end:,} "
                f"of {len(data):,}",
                FETCH_AGAIN,
                file=file.label,
            )
        return data[offset:end]


def _mapped_span(note: object) -> slice | None:
    if not isinstance(note, str) or not note.startswith(_MAPPED):
        return None
    start, _, end = note.removeprefix(_MAPPED).partition(" ")
    return slice(int(start), int(end)) if start.isdecimal() and end.isdecimal() else None
