"""Turning a picture file into the pixels that an image input takes."""

from __future__ import annotations

import math
import re
import warnings
from typing import Any, BinaryIO

import numpy as np

from poolbuild.compiler.app.images import Normalization
from poolbuild.compiler.samples.pixel_range import unlike_pixels
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Port
from poolbuild.ir.sizes import (
    Shape,
    Symbol,
    choices,
    default,
    largest,
    linear_form,
    shape_at,
)
from poolbuild.ir.tensors import Array
from poolbuild.jobs import SourceFile

# Set once, because pictures are read on threads, where `catch_warnings` is not safe.
warnings.filterwarnings("ignore", module=r"PIL\.")
_CONVERT = "convert it to a PNG or a JPEG with 8 bits for each channel"
# By how their files begin.
_KINDS = {
    rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)": "a HEIC picture",
    rb"....ftypavi[fs]": "an AVIF picture",
    rb"\xff\x0a|....JXL ": "a JPEG XL picture",
    rb"v/1\x01": "an OpenEXR picture",
}
_TIFF_FLOATS = 3


def read_picture(file: SourceFile, port: Port, image: Normalization) -> Array:
    """Pixels from 0 to 255, in the input's layout and colour order. A batch repeats them."""
    try:
        from PIL import Image
    except ImportError:
        raise ModelError(
            "reading a picture needs Pillow, which is not installed",
            "install poolbuild's `pictures` extra, or give this sample as an .npz",
            file=file.label,
        ) from None
    picture = _decoded(file, "L" if image.color == "GRAY" else "RGB")
    axes = (1, 2) if image.channels_last else (2, 3)
    shape = _nearest_shape(port.node.shape, axes, (picture.height, picture.width))
    picture = picture.resize((shape[axes[1]], shape[axes[0]]), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(picture))[..., :: -1 if image.color == "BGR" else 1]
    if np.dtype(port.dtype) == np.int8:
        cause = f"pixels go up to 255, and the input {port.name!r} is int8"
        raise ModelError(cause, "give this sample as an .npz", file=file.label)
    pixels = pixels if image.channels_last else pixels.transpose(2, 0, 1)
    return np.broadcast_to(pixels, shape).astype(port.dtype, order="C")


def _decoded(file: SourceFile, mode: str) -> Any:
    """Upright and opaque, with 8 bits for each channel of Pillow's `mode`."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file.path) as stored:
            picture = ImageOps.exif_transpose(stored)
            if picture.mode.startswith(("I", "F")):
                has_no_scale = picture.mode == "F" or (picture.mode, stored.format) == ("I", "TIFF")
                picture = Image.fromarray(_greys(file, np.asarray(picture), has_no_scale))
            if picture.has_transparency_data:
                # What a viewer shows. The colours under transparent pixels are arbitrary.
                white = Image.new("RGBA", picture.size, "white")
                picture = Image.alpha_composite(white, picture.convert("RGBA"))
            return picture.convert(mode)
    except ModelError:
        raise
    except Image.UnidentifiedImageError:
        if kind := _unreadable_kind(file):
            cause = f"it is {kind}, which the installed Pillow can't read"
            raise ModelError(cause, _CONVERT, file=file.label) from None
        cause = "it is neither an .npz nor a picture"
    except Exception as error:  # Each of Pillow's decoders has its own exception types.
        cause = f"the picture can't be read ({getattr(error, 'strerror', None) or error})"
    raise ModelError(cause, "replace it, or narrow samples to leave it out", file=file.label)


def _greys(file: SourceFile, values: Array, has_no_scale: bool) -> Array:
    """Pillow would cut deep greys off at 255. Nothing says which float or int32 is white."""
    if has_no_scale and (found := unlike_pixels(values)):
        cause = f"the picture holds {found}, and an image input takes pixels from 0 to 255"
        raise ModelError(cause, _CONVERT, file=file.label)
    greys: Array = np.clip(np.rint(values if has_no_scale else values / 257), 0, 255)
    return greys.astype(np.uint8)


def _unreadable_kind(file: SourceFile) -> str | None:
    """For a picture that Pillow doesn't know for one."""
    with open(file.path, "rb") as stream:
        head = stream.read(16)
        if head.startswith((b"II*\0", b"MM\0*")):
            return "a TIFF of floats" if _holds_floats(stream, head) else "a kind of TIFF"
    return next((kind for mark, kind in _KINDS.items() if re.match(mark, head, re.DOTALL)), None)


def _holds_floats(tiff: BinaryIO, head: bytes) -> bool:
    from PIL.TiffImagePlugin import SAMPLEFORMAT, ImageFileDirectory_v2

    tags = ImageFileDirectory_v2(head[:8])
    tiff.seek(tags.next)
    tags.load(tiff)
    return _TIFF_FLOATS in tags.get(SAMPLEFORMAT, ())


def _nearest_shape(shape: Shape, axes: tuple[int, int], sizes: tuple[int, int]) -> tuple[int, ...]:
    """Of the shapes that an input takes, the one whose `axes` are closest to `sizes`."""

    def distance(candidate: tuple[int, ...]) -> float:
        pairs = zip(axes, sizes, strict=True)
        return sum(math.log(candidate[axis] / size) ** 2 for axis, size in pairs)

    listed = (shape_at(shape, choice) for choice in choices(shape))
    return min((_within_ranges(each, axes, sizes) for each in listed), key=distance)


def _within_ranges(shape: Shape, axes: tuple[int, int], sizes: tuple[int, int]) -> tuple[int, ...]:
    # A picture that is too large shrinks along both axes, to keep its proportions.
    flexible = [(shape[a], n) for a, n in zip(axes, sizes, strict=True) if linear_form(shape[a])]
    scale = min([1.0, *(largest(size) / wanted for size, wanted in flexible)])
    binding = {}
    for size, wanted in flexible:
        symbol, factor, offset = linear_form(size) or (None, 1, 0)
        if isinstance(symbol, Symbol):
            steps = round((wanted * scale - offset) / factor)
            binding[symbol] = min(max(steps, symbol.low), symbol.high)
    return tuple(map(default, shape_at(shape, binding)))
