"""Finding each layer's blobs in a caffemodel, without reading them."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild import limits
from poolbuild.encoding import wire
from poolbuild.errors import ModelError
from poolbuild.ir.tensors import Array
from poolbuild.jobs import SourceFile
from poolbuild.readers.caffe.blobs import read_blob
from poolbuild.readers.caffe.legacy import current_type
from poolbuild.readers.source_files import damaged, map_file


class _Numbers(NamedTuple):
    """The field numbers of one generation of the layer message."""

    name: int
    type: int
    blobs: int


_V0, _V1, _V2 = _Numbers(1, 2, 50), _Numbers(4, 5, 6), _Numbers(1, 2, 7)
_LAYERS = {2: _V1, 100: _V2}
_V0_IN_V1 = 1
_HDF5 = b"\x89HDF"


class StoredLayer(NamedTuple):
    """A layer of a caffemodel, and where its blobs are in the file."""

    name: str
    type: str
    position: int
    blobs: list[memoryview]


class Caffemodel:
    """A mapped caffemodel, whose blobs are given as views."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        # Only the layers that have blobs.
        self.layers: dict[str, list[StoredLayer]] = {}
        data = map_file(file)
        if data[: len(_HDF5)] == _HDF5:
            raise ModelError(
                "the weights are in HDF5 format",
                "load them in Caffe and save them as a binary .caffemodel",
                file=file.label,
            )
        try:
            for count, field in enumerate(wire.fields(data, 0, len(data))):
                if count > 2 * limits.LAYERS:
                    raise wire.WireError(f"it is beyond the limit of {limits.LAYERS:,} layers")
                if field.number in _LAYERS and field.wire_type == wire.DELIMITED:
                    layer = _stored(data, field, _LAYERS[field.number])
                    if layer.blobs:
                        self.layers.setdefault(layer.name, []).append(layer)
        except wire.WireError as error:
            raise damaged(file, "a caffemodel", error) from None

    def array(self, blob: memoryview) -> Array:
        try:
            return read_blob(blob)
        except wire.WireError as error:
            raise damaged(self.file, "a caffemodel", error) from None


def _stored(data: memoryview, message: wire.Field, numbers: _Numbers) -> StoredLayer:
    name = layer_type = ""
    blobs = []
    for field in wire.fields(data, message.payload, message.end):
        payload = data[field.payload : field.end]
        if field.wire_type != wire.DELIMITED:
            if field.number == numbers.type:
                layer_type = current_type(wire.read_varint(payload, 0)[0])
        elif numbers is _V1 and field.number == _V0_IN_V1:
            return _stored(data, field, _V0)
        elif field.number == numbers.name:
            name = str(payload, errors="replace")
        elif field.number == numbers.type:
            layer_type = current_type(str(payload, errors="replace"))
        elif field.number == numbers.blobs:
            blobs.append(payload)
    return StoredLayer(name, layer_type, message.start, blobs)
