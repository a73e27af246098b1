"""Unique, of single values."""

from __future__ import annotations

from poolbuild.errors import UnsupportedError
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import axis_of
from poolbuild.readers.common.unique import distinct
from poolbuild.readers.onnx.registry import Call, Flag, reads


@reads("Unique", since=11)
def unique(call: Call, x: Node, *, axis: int | None = None, sorted: Flag = 1) -> list[Node]:
    if axis is not None and (axis_of(axis, x.rank), x.rank) != (0, 1):
        raise UnsupportedError("it compares whole slices", "give each slice one number first")
    return distinct(call, x, is_sorted=bool(sorted))
