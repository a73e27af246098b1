"""The .npy: a pickled dict of layers, each a dict of arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from poolbuild import file_roles, limits
from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Source, SourceFile
from poolbuild.readers.mmdnn.stored_nodes import NodeDef
from poolbuild.readers.mmdnn.unpickler import Made, PickleError, as_text, unpickle
from poolbuild.readers.remedies import no_weights_error
from poolbuild.readers.source_files import damaged, map_file

_MAGIC = b"\x93NUMPY"
_WHAT = "MMdnn's weights"
_NUMERIC_TYPE = re.compile("f[248]|[iu][1248]|b1")
# Core ML's Scale stores its sizes among its arrays.
_NOTES = ("shapeScale", "shapeBias")
_MATCHING_FILES = "use the .npy that MMdnn wrote with this graph"


class Weights:
    """The file is opened when a layer first asks for it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._file = source.files.get(file_roles.WEIGHTS)

    @cached_property
    def _layers(self) -> dict[str, Any] | ModelError:
        if self._file is None:
            return no_weights_error(self._source, ".npy")
        try:
            return _load(self._file)
        except ModelError as error:
            return error.at(file=self._file.label)

    def _stored(self, node: NodeDef) -> dict[str, Array]:
        if isinstance(self._layers, ModelError):
            raise self._layers
        assert self._file
        entry = self._layers.get(node.name, {})
        if isinstance(entry, list | tuple):
            # MMdnn leaves the blobs of a lone Caffe Scale layer unnamed.
            entry = dict(zip(("scale", "bias"), entry, strict=False))
        try:
            return {name: _array(value) for name, value in entry.items() if name not in _NOTES}
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError):
            raise damaged(self._file, _WHAT, f"{node.name!r} holds more than arrays") from None

    def peek(self, node: NodeDef) -> dict[str, Array]:
        """What the file has, for hints: damage is reported when the weights are needed."""
        try:
            return self._stored(node)
        except ModelError:
            return {}

    def fetch(self, node: NodeDef, shapes: Mapping[str, tuple[int, ...]]) -> list[Array]:
        stored = self._stored(node)
        assert self._file and isinstance(self._layers, dict)
        if not stored:
            hint = did_you_mean(node.name, set(self._layers) - {node.name})
            raise ModelError(
                f"{self._file.label} has no weights for it",
                _MATCHING_FILES + (f"; {hint}" if hint else ""),
                layer=node.name,
            )
        if set(stored) != set(shapes) or not all(_fits(stored[k], shapes[k]) for k in shapes):
            found = {name: array.shape for name, array in stored.items()}
            raise ModelError(
                f"the weights don't fit: it needs {_shown(shapes)}, "
                f"and {self._file.label} has {_shown(found)}",
                _MATCHING_FILES,
                layer=node.name,
            )
        return [stored[name].reshape(shape) for name, shape in shapes.items()]


def _shown(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return listing(f"{name} {list(shape)}" for name, shape in shapes.items())


def _fits(array: Array, shape: tuple[int, ...]) -> bool:
    if len(shape) > 1:
        return bool(array.shape == shape)
    return array.squeeze().shape == tuple(size for size in shape if size != 1)


def _load(file: SourceFile) -> dict[str, Any]:
    data = map_file(file)
    if data[: len(_MAGIC)] != _MAGIC or len(data) < 12:
        raise damaged(file, _WHAT, "it has no .npy header")
    header_at = 10 if data[len(_MAGIC)] == 1 else 12
    body_at = header_at + int.from_bytes(data[8:header_at], "little")
    if b"|O" not in bytes(data[header_at:body_at][:4096]):
        raise damaged(file, _WHAT, "it holds no dict of layers")
    try:
        saved = unpickle(data[body_at:])
    except PickleError as error:
        raise damaged(file, _WHAT, error) from None
    match saved:
        case Made("array", state=(*_, [dict(layers)])):
            return layers
    raise damaged(file, _WHAT, "it holds no dict of layers")


def _array(value: object) -> Array:
    match value:
        case Made("array", state=(*_, shape, dtype, is_fortran, memoryview() as data)):
            if len(shape) > limits.RANK or min(shape, default=0) < 0:
                raise ValueError
            order: Any = "F" if is_fortran else "C"
            return np.frombuffer(data, _dtype(dtype)).reshape(shape, order=order)
        case Made("scalar", (dtype, memoryview() as data)):
            return np.frombuffer(data, _dtype(dtype)).reshape(())
        case list() | tuple() if all(isinstance(item, int | float) for item in value):
            return np.array(value, np.float64)
        case int() | float():
            return np.array(value, np.float64)
    raise ValueError


def _dtype(made: Any) -> np.dtype[Any]:
    code, byte_order = as_text(made.arguments[0]), as_text(made.state[1])
    if made.kind != "dtype" or not _NUMERIC_TYPE.fullmatch(code):
        raise ValueError
    return np.dtype((">" if byte_order == ">" else "<") + code)
