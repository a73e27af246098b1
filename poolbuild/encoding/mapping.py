"""Mapping files into memory, and giving their pages back."""

from __future__ import annotations

import mmap
from typing import BinaryIO
from weakref import WeakSet

_maps: WeakSet[mmap.mmap] = WeakSet()


def mapped(stream: BinaryIO) -> memoryview:
    """The file's bytes, mapped for as long as any view of them lives."""
    _maps.add(whole := mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    return memoryview(whole)


def release_mapped_pages() -> None:
    """Views stay valid: a page that is read again comes back from its file."""
    for each in list(_maps):
        each.madvise(mmap.MADV_DONTNEED)
