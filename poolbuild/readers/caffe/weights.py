"""Matching each layer of the net with its stored blobs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import dropwhile

from poolbuild import file_roles
from poolbuild.errors import ModelError, did_you_mean
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Source
from poolbuild.readers.caffe.caffemodel import Caffemodel, StoredLayer
from poolbuild.readers.caffe.net import LayerSpec, Net
from poolbuild.readers.remedies import no_weights_error

_MATCHING_FILES = "use the .caffemodel that was trained with this prototxt"


class Weights:
    """The caffemodel is opened when a layer first asks for it."""

    def __init__(self, source: Source, net: Net) -> None:
        self._source = source
        self._sharers: dict[str, list[tuple[LayerSpec, int]]] = {}
        for layer in net.layers + net.excluded:
            for index, spec in enumerate(layer.common["param"]):
                if spec["name"]:
                    self._sharers.setdefault(spec["name"], []).append((layer, index))

    @cached_property
    def _model(self) -> Caffemodel | ModelError | None:
        file = self._source.files.get(file_roles.WEIGHTS)
        try:
            return Caffemodel(file) if file else None
        except ModelError as error:
            return error

    def _stored(self, layer: LayerSpec) -> list[Array]:
        """The layer's blobs as the file has them. Empty if it has none."""
        model = self._model
        if isinstance(model, ModelError):
            raise model
        if model is None:
            return []
        own = _find(model, layer)
        blobs = dict(enumerate(own.blobs if own else ()))
        for index, spec in enumerate(layer.common["param"]):
            if spec["name"] and (shared := self._shared(model, spec["name"])):
                blobs[index] = shared
        return [model.array(blobs[index]) for index in sorted(blobs)]

    def _shared(self, model: Caffemodel, name: str) -> memoryview | None:
        """Layers that share a blob load it into the same memory, so the last copy wins."""
        copies = {
            found.position: found.blobs[index]
            for layer, index in self._sharers[name]
            if (found := _find(model, layer)) and index < len(found.blobs)
        }
        return copies[max(copies)] if copies else None

    def peek(self, layer: LayerSpec) -> list[Array]:
        """What the file has, for hints: damage is reported when the weights are needed."""
        try:
            return self._stored(layer)
        except ModelError:
            return []

    def fetch(self, layer: LayerSpec, shapes: Sequence[tuple[int, ...]]) -> list[Array] | None:
        """The layer's blobs in these shapes, or None if the file has none for it."""
        arrays = self._stored(layer)
        if not arrays:
            return None
        return fitted(layer, arrays, shapes, self._source.files[file_roles.WEIGHTS].label)

    def absence(self, layer: LayerSpec) -> ModelError:
        if not isinstance(self._model, Caffemodel):
            return no_weights_error(self._source, ".caffemodel")
        hint = did_you_mean(layer.name, self._model.layers)
        return layer.error(
            f"{self._model.file.label} has no weights for it",
            f"{_MATCHING_FILES}; layers are matched by name" + (f": {hint}" if hint else ""),
        )


def _find(model: Caffemodel, layer: LayerSpec) -> StoredLayer | None:
    """By name. Where names repeat, by type and then in order."""
    named = model.layers.get(layer.name, [])
    if len(named) > 1:
        named = [stored for stored in named if stored.type == layer.type]
    return named[layer.namesakes] if layer.namesakes < len(named) else None


def fitted(
    layer: LayerSpec, arrays: Sequence[Array], shapes: Sequence[tuple[int, ...]], origin: str
) -> list[Array]:
    by_count = {i for i, s in enumerate(layer.common["param"]) if s["share_mode"] == "PERMISSIVE"}
    if len(arrays) != len(shapes) or not all(
        _fits(array, shape, by_count=index in by_count)
        for index, (array, shape) in enumerate(zip(arrays, shapes, strict=True))
    ):
        found = " and ".join(str(list(array.shape)) for array in arrays[:8])
        needed = " and ".join(str(list(shape)) for shape in shapes)
        raise layer.error(
            f"the weights don't fit: it needs {needed}, and {origin} has {found}",
            f"{_MATCHING_FILES}, at the input size that it was trained for",
        )
    return [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]


def _fits(array: Array, shape: tuple[int, ...], *, by_count: bool) -> bool:
    """Old files give every blob four axes, and forks differ in where they put the ones."""
    if by_count:
        return array.size == math.prod(shape)
    if len(shape) <= 2:
        return array.squeeze().shape == tuple(size for size in shape if size != 1)
    have, need = (list(dropwhile(lambda n: n == 1, sizes)) for sizes in (array.shape, shape))
    return have == need
