"""Weights that the prototxt itself defines."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from poolbuild import limits
from poolbuild.errors import ModelError
from poolbuild.ir.tensors import Array, check_size
from poolbuild.readers.caffe.fields import LEGACY_SIZES, Params
from poolbuild.readers.caffe.net import LayerSpec


def inline_blobs(layer: LayerSpec) -> list[Array]:
    arrays = []
    for blob in layer.common["blobs"]:
        values = blob["double_data"] or blob["data"]
        legacy = [blob[name] for name in LEGACY_SIZES]
        shape = legacy if any(legacy) else blob["shape"] or []
        if len(shape) > limits.RANK or min(shape, default=1) < 1 or math.prod(shape) != len(values):
            raise layer.error(
                f"a blob of shape {shape[: limits.RANK]} holds {len(values)} values",
                "give one value for each element",
            )
        arrays.append(np.array(values, np.float32).reshape(shape))
    return arrays


def filled_blobs(
    layer: LayerSpec, shapes: Sequence[tuple[int, ...]], fillers: Sequence[Params | None]
) -> list[Array] | None:
    """What the fillers give, if they are the layer's final weights and not a start for training.

    That takes a bilinear filler, or a constant one with a learning rate of 0.
    """
    if not fillers or fillers[0] is None:
        return None
    is_frozen = any(spec["lr_mult"] == 0 for spec in layer.common["param"][:1])
    if not is_frozen and fillers[0]["type"] != "bilinear":
        return None
    if any(filler and filler["type"] not in ("constant", "bilinear") for filler in fillers):
        return None
    return [fill(shape, filler) for shape, filler in zip(shapes, fillers, strict=False)]


def fill(shape: tuple[int, ...], filler: Params | None) -> Array:
    check_size(shape, limits.COMPUTED_ELEMENTS)
    if filler is None or filler["type"] == "constant":
        return np.broadcast_to(np.float32(filler["value"] if filler else 0), shape)
    if len(shape) != 4 or shape[2] != shape[3]:
        raise ModelError("a bilinear filler needs a square 2-D kernel", "correct the kernel size")
    size = shape[3]
    factor = -(-size // 2)
    ramp = 1 - np.abs(np.arange(size) - (size - 1) / 2) / factor
    return np.broadcast_to(np.outer(ramp, ramp).astype(np.float32), shape)
