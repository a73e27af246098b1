"""weight.bin: a header, then a record and the data of each tensor, all aligned to 64 bytes."""

from __future__ import annotations

import struct

from poolbuild.encoding.chunks import Chunk, Payload, PayloadPool

_ALIGNMENT = 64
_VERSION = 2
_SENTINEL = 0xDEADBEEF
_TYPES = {"float16": 1, "float32": 2, "uint8": 3, "int8": 4, "int4": 8, "uint4": 11, "int32": 14}


class BlobFile:
    """Collects a package's large constants, and gives each its offset."""

    def __init__(self, payloads: PayloadPool) -> None:
        self._payloads = payloads
        self._chunks: list[Chunk] = []
        self._count = 0
        self._end = _ALIGNMENT

    def add(self, data: Payload, dtype: str, spare_bits: int = 0) -> int:
        """The offset of the tensor's record. `spare_bits` are those of its last byte."""
        return self._payloads.once(data, dtype, lambda: self._append(data, dtype, spare_bits))

    def _append(self, data: Payload, dtype: str, spare_bits: int) -> int:
        gap = -self._end % _ALIGNMENT
        offset = self._end + gap
        record = struct.pack(
            "<IIQQQ", _SENTINEL, _TYPES[dtype], data.size, offset + _ALIGNMENT, spare_bits
        )
        self._chunks += [bytes(gap) + record.ljust(_ALIGNMENT, b"\0"), data]
        self._count += 1
        self._end = offset + _ALIGNMENT + data.size
        return offset

    def chunks(self) -> list[Chunk]:
        return [struct.pack("<II", self._count, _VERSION).ljust(_ALIGNMENT, b"\0"), *self._chunks]
