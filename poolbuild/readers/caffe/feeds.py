"""The layers that feed a net, and what they say about its inputs."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

from poolbuild.errors import ModelError
from poolbuild.readers.caffe.fields import (
    FILLER,
    LEGACY_SIZES,
    SHAPE,
    Params,
    flag,
    natural,
    open_block,
    real,
    repeated,
    text,
)
from poolbuild.readers.caffe.net import LayerSpec
from poolbuild.readers.input_sizer import Declared

T = TypeVar("T")

DUMMY_FIELDS = {
    "shape": repeated(SHAPE),
    "data_filler": repeated(FILLER),
    **dict.fromkeys(LEGACY_SIZES, repeated(natural())),
}
# Data layers and their forks spread these over `transform_param` and a block of their own.
_IMAGE_FIELDS = {
    **dict.fromkeys(("crop_size", "crop_h", "crop_w", "crop_height", "crop_width"), natural(0)),
    **dict.fromkeys(("new_height", "new_width", "channels", "height", "width"), natural(0)),
    **dict.fromkeys(("is_color", "force_color", "force_gray"), flag()),
    "resize_param": open_block(height=natural(0), width=natural(0)),
    "mean_value": repeated(real()),
    "mean_file": text(),
    "scale": real(1),
}
_SIZE_FIELDS = (
    ("crop_size", "crop_size"),
    ("crop_h", "crop_w"),
    ("crop_height", "crop_width"),
    ("new_height", "new_width"),
    ("height", "width"),
)


class Feed(NamedTuple):
    """One input."""

    name: str
    shape: Declared
    layer: LayerSpec | None = None
    # For a data layer: which fields gave the shape, and what it does to the values.
    stated_by: tuple[str, ...] = ()
    preprocessing: tuple[str, ...] = ()


def is_feed(layer: LayerSpec) -> bool:
    if layer.bottoms:
        return False
    return layer.type in ("Input", "Python") or "data" in layer.type.lower()


def declared_shape(dims: list[int] | None) -> Declared:
    return [size if size > 0 else None for size in dims] if dims else None


def feeds_of(layer: LayerSpec) -> list[Feed]:
    try:
        if layer.type == "Input":
            shapes = layer.params("input_param", {"shape": repeated(SHAPE)})["shape"]
            pairs = zip(layer.tops, _per_top(layer, shapes), strict=True)
            return [Feed(top, declared_shape(shape), layer) for top, shape in pairs]
        if layer.type == "DummyData":
            return [
                Feed(top, [None, *shape[1:]] if shape else None, layer, ("dummy_data_param",))
                for top, (shape, _) in zip(layer.tops, dummy_tops(layer), strict=True)
            ]
        images = [_images(layer, top) for top in layer.tops[:1]]
        return images + [Feed(top, None, layer) for top in layer.tops[1:]]
    except ModelError as error:
        raise error.at(line=layer.line, layer=layer.name) from None


def _per_top(layer: LayerSpec, values: list[T]) -> list[T | None]:
    if len(values) not in (0, 1, len(layer.tops)):
        raise layer.error(
            f"it has {len(layer.tops)} tops, and describes {len(values)}",
            "describe each top, or all of them at once",
        )
    return [values[i % len(values)] if values else None for i in range(len(layer.tops))]


def dummy_tops(layer: LayerSpec) -> list[tuple[list[int] | None, Params | None]]:
    """The shape and the filler of each top of a DummyData layer."""
    params = layer.params("dummy_data_param", DUMMY_FIELDS)
    shapes = _per_top(layer, params["shape"])
    if "num" in params:
        columns = [_per_top(layer, params[name]) for name in LEGACY_SIZES]
        shapes = [[size or 0 for size in sizes] for sizes in zip(*columns, strict=True)]
    return list(zip(shapes, _per_top(layer, params["data_filler"]), strict=True))


def _images(layer: LayerSpec, top: str) -> Feed:
    stated: dict[str, Any] = {}
    for name in layer.extras:
        if name == "transform_param" or name.endswith("data_param"):
            stated |= layer.params(name, _IMAGE_FIELDS, closed=False).written
    if "resize_param" in stated:
        stated |= stated["resize_param"].written
    preprocessing = tuple(name for name in ("mean_file", "mean_value", "scale") if name in stated)
    sized_by = next((pair for pair in _SIZE_FIELDS if all(map(stated.get, pair))), ())
    channels, counted_by = _channels(layer, stated)
    if not sized_by and layer.type in ("HDF5Data", "Python"):
        return Feed(top, None, layer)
    shape = [None, channels, *([stated[name] for name in sized_by] or [None, None])]
    return Feed(top, shape, layer, (*dict.fromkeys(sized_by), *counted_by), preprocessing)


def _channels(layer: LayerSpec, stated: dict[str, Any]) -> tuple[int | None, tuple[str, ...]]:
    if stated.get("channels"):
        return stated["channels"], ("channels",)
    if "is_color" in stated:
        return 3 if stated["is_color"] else 1, ("is_color",)
    for name, channels in (("force_color", 3), ("force_gray", 1)):
        if stated.get(name):
            return channels, (name,)
    if len(stated.get("mean_value", ())) > 1:
        return len(stated["mean_value"]), ("mean_value",)
    return 3 if layer.type == "ImageData" else None, ()
