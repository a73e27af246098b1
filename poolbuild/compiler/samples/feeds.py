"""Reading a model's real inputs: the files that the `samples` setting and `--inputs` name.

The build and `verify` both load one file at a time, so memory doesn't grow with their number.
"""

from __future__ import annotations

import threading
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TypeAlias

import numpy as np

from poolbuild import file_roles
from poolbuild.compiler.app.images import Normalization
from poolbuild.compiler.samples.pixel_range import unlike_pixels
from poolbuild.errors import ModelError, describe_os_error, did_you_mean, listing
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.sizes import Size, largest, smallest, solve
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Source, SourceFile
from poolbuild.readers.placeholders import HEAD_BYTES, is_web_page
from poolbuild.readers.source_files import FETCH_AGAIN, require_content

_States: TypeAlias = Mapping[str, Array]
_NONE: _States = MappingProxyType({})
_HOW_TO_SAVE = "save it with numpy.savez(path, INPUT_NAME=array)"
# numpy reads an array's header with `ast`, which two threads can't use at once before Python
# 3.11.8 (CPython issue 106905).
_NPZ_LOCK = threading.Lock()


def sample_files(source: Source) -> list[SourceFile]:
    """The model's samples, in an order that is the same on every machine."""
    return [
        file for _, file in sorted(file_roles.of_kinds(source.files, file_roles.SAMPLE).items())
    ]


def load_sample(
    file: SourceFile, graph: Graph, images: Mapping[str, Normalization], states: _States = _NONE
) -> dict[str, Array]:
    """An array for each input of the source's `graph`, as the artifact takes it.

    An input that is among `images` therefore gets pixels, which are not yet normalised. `states`
    has the values of the inputs that the file may leave out.
    """
    _require_a_sample(file)
    if zipfile.is_zipfile(file.path) or file.label.lower().endswith((".npz", ".npy")):
        arrays = _fitting_arrays(file, graph, images, states)
        return {port.name: _without_loss(arrays[port.name], port, file) for port in graph.inputs}
    port = _input_for_a_picture(file, [x for x in graph.inputs if x.name not in states], images)
    from poolbuild.compiler.samples.pictures import read_picture

    feeds = {**states, port.name: read_picture(file, port, images[port.name])}
    return {each.name: feeds[each.name] for each in graph.inputs}


def given_feeds(
    file: SourceFile, graph: Graph, images: Mapping[str, Normalization], states: _States
) -> dict[str, Array]:
    """The arrays of an .npz, by input name, converted to the inputs' types."""
    _require_a_sample(file)
    arrays = _fitting_arrays(file, graph, images, states)
    return {port.name: arrays[port.name].astype(port.dtype) for port in graph.inputs}


def _require_a_sample(file: SourceFile) -> None:
    """Names the files that are taken for samples by mistake, whatever their extension."""
    try:
        with open(file.path, "rb") as stream:
            head = stream.read(HEAD_BYTES)
    except OSError as error:
        raise _unreadable(file, error) from None
    require_content(file, head)
    if is_web_page(head):
        raise ModelError("the file is an HTML page", FETCH_AGAIN, file=file.label)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        cause = "it is an .npy, which holds a single array, and not an .npz of arrays"
        raise ModelError(cause, f"{_HOW_TO_SAVE}, not numpy.save", file=file.label)


def _input_for_a_picture(
    file: SourceFile, ports: Sequence[Port], images: Mapping[str, Normalization]
) -> Port:
    names = [port.name for port in ports]
    if len(names) != 1:
        cause = f"it is not an .npz, and a picture can't fill the inputs {listing(names)}"
        raise ModelError(cause, _HOW_TO_SAVE, file=file.label)
    if names[0] not in images:
        raise ModelError(
            f"it is not an .npz, and the input {names[0]!r} doesn't take pictures",
            f"name {names[0]!r} in image-inputs, or {_HOW_TO_SAVE}",
            file=file.label,
        )
    return ports[0]


def _unreadable(file: SourceFile, error: OSError) -> ModelError:
    error.filename = None
    return ModelError(*describe_os_error(error), file=file.label)


def _read_arrays(file: SourceFile) -> dict[str, Array]:
    try:
        with _NPZ_LOCK, open(file.path, "rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            return {name.removeprefix("in:"): np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise _unreadable(file, error) from None
    except (
        ValueError,
        TypeError,
        EOFError,
        RuntimeError,  # It is encrypted, or compressed in an unknown way.
        MemoryError,  # A damaged header can claim any size.
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = f"it is not an .npz of arrays ({error})"
        raise ModelError(cause, _HOW_TO_SAVE, file=file.label) from None


def _fitting_arrays(
    file: SourceFile, graph: Graph, images: Mapping[str, Normalization], states: _States
) -> dict[str, Array]:
    """By input name. "in:NAME" works too, and so does a lone array for a lone input."""
    arrays = _read_arrays(file)
    needed = [port.name for port in graph.inputs if port.name not in states]
    if len(arrays) == len(needed) == 1 and states.keys().isdisjoint(arrays):
        arrays = {needed[0]: arrays.popitem()[1]}
    arrays = {**states, **arrays}
    for port in graph.inputs:
        if port.name not in arrays or arrays[port.name].dtype.kind not in "fiub":
            cause = f"it has no numbers for the input {port.name!r}, only {listing(arrays)}"
            raise ModelError(cause, did_you_mean(port.name, arrays, _HOW_TO_SAVE), file=file.label)
        sizes = arrays[port.name].shape
        if len(sizes) != port.node.rank or not all(map(_is_within, port.node.shape, sizes)):
            cause = f"{port.name!r} is {list(sizes)}, and the model takes {list(port.node.shape)}"
            raise ModelError(cause, "save an array of that shape", file=file.label)
        # An int8 input can't hold pixels, so it takes its own levels.
        if port.name in images and port.dtype != "int8":
            _require_pixels(arrays[port.name], port, file)
    given = {port.name: arrays[port.name].shape for port in graph.inputs}
    if solve(graph.input_sizes, sum(given.values(), ())) is None:
        shapes = ", ".join(f"{name!r} is {list(shape)}" for name, shape in given.items())
        raise ModelError(
            f"{shapes}, and the settings allow no such sizes",
            "save arrays that fit the steps, lists and shared names in sizes and input-shapes",
            file=file.label,
        )
    return arrays


def _require_pixels(array: Array, port: Port, file: SourceFile) -> None:
    if found := unlike_pixels(array):
        raise ModelError(
            f"{port.name!r} holds {found}, and an image input takes pixels from 0 to 255",
            "save the picture as uint8, before any scaling or normalising: the artifact applies "
            "the mean and std of image-inputs itself",
            file=file.label,
        )


def _is_within(size: Size, given: int) -> bool:
    return smallest(size) <= given <= largest(size)


def _without_loss(array: Array, port: Port, file: SourceFile) -> Array:
    """In the input's type. Floats may be rounded, but no value may turn into another."""
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype)
    is_float = converted.dtype.kind == "f"
    lost = np.isinf(converted) & np.isfinite(array) if is_float else converted != array
    if lost.any():
        raise ModelError(
            f"{port.name!r} holds {array[lost].flat[0]}, and the model takes {port.dtype}",
            f"save values that {port.dtype} can hold",
            file=file.label,
        )
    return converted
