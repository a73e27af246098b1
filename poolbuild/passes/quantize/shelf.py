"""Keeping large arrays in temporary files, whose pages the system can take back."""

from __future__ import annotations

import mmap
import tempfile
from contextlib import suppress
from typing import IO
from weakref import finalize

import numpy as np

from poolbuild.ir.tensors import Array

_KEPT_IN_MEMORY = 32 << 20
# Each map holds a file descriptor, so one file serves many arrays.
_FILE_BYTES = 256 << 20
_ALIGNMENT = 64


class Shelf:
    """A file has no name, and lasts as long as the shelf or any array in it."""

    def __init__(self) -> None:
        self._bytes_given = 0
        self._file: IO[bytes] | None = None
        self._room = memoryview(b"")

    def put(self, array: Array) -> Array:
        """The same values. They stay in memory while there are few, or if the disk is full."""
        self._bytes_given += array.nbytes
        if self._bytes_given <= _KEPT_IN_MEMORY:
            return array
        with suppress(OSError):
            return self._written(array)
        self._room = memoryview(b"")
        return array

    def _written(self, array: Array) -> Array:
        if not self._file or len(self._room) < array.nbytes:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            finalize(self, self._file.close)
            self._file.truncate(max(_FILE_BYTES, array.nbytes))
            self._room = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        # A transposed array keeps its order in memory, which a writer may turn back for nothing.
        axes = np.argsort([-x for x in array.strides], kind="stable")
        stored = np.ascontiguousarray(array.transpose(axes))
        self._file.write(stored.data)
        padding = -array.nbytes % _ALIGNMENT
        self._file.seek(padding, 1)
        self._file.flush()
        view = np.frombuffer(self._room, array.dtype, array.size).reshape(stored.shape)
        self._room = self._room[array.nbytes + padding :]
        return view.transpose(np.argsort(axes))
