"""The image-inputs setting: the artifact takes pixels, and normalises them itself."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from poolbuild import file_roles
from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.ir import compose, ops
from poolbuild.ir.axes import TO_NCHW, TO_NHWC
from poolbuild.ir.graph import Graph, Port, claimed
from poolbuild.ir.nodes import BETWEEN_LAYERS, Origin, apply, placeholder
from poolbuild.ir.sizes import fixed_shape, is_flexible
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, ImageInput, Source, SourceFile


class Normalization(NamedTuple):
    """(pixel - mean) / std, with both as [C, 1, 1], or the mean as [C, H, W]."""

    color: str
    mean: Array
    std: Array
    channels_last: bool
    # The type of the pixels that the artifact takes, if it isn't that of the source's input.
    dtype: str | None = None

    def of(self, pixels: Array) -> Array:
        first = pixels.transpose(TO_NCHW) if self.channels_last else pixels
        result: Array = ((first - self.mean) / self.std).astype(np.float32)
        return result.transpose(TO_NHWC) if self.channels_last else result


def _channels_of(color: str) -> int:
    return 1 if color == "GRAY" else 3


def _is_channels_last(port: Port, color: str) -> bool:
    channels, shape = _channels_of(color), port.node.shape
    if len(shape) != 4 or channels not in (shape[1], shape[3]):
        raise ModelError(
            f"input {port.name!r} is {list(shape)}, and a {color} image is [N, {channels}, H, W] "
            f"or [N, H, W, {channels}]",
            "correct its color in image-inputs, or its shape in input-shapes",
        )
    return shape[1] != channels


def normalizations(
    graph: Graph, source: Source, options: ArtifactOptions, notes: list[str]
) -> dict[str, Normalization]:
    ports = {port.name: port for port in graph.inputs}
    found = {}
    for name, image in options.image_inputs:
        if name not in ports:
            raise ModelError(
                f"image-inputs names {name!r}, and the model's inputs are {listing(ports)}",
                did_you_mean(name, ports, "use one of those names"),
            )
        normalization = _normalization(
            ports[name], image, source.files.get(file_roles.named(file_roles.MEAN, name)), notes
        )
        found[name] = normalization._replace(dtype=image.dtype)
    return found


def _normalization(
    port: Port, image: ImageInput, mean_file: SourceFile | None, notes: list[str]
) -> Normalization:
    channels_last = _is_channels_last(port, image.color)
    ones = np.ones((_channels_of(image.color), 1, 1))
    std = ones * np.reshape(image.std, (-1, 1, 1))
    if not isinstance(image.mean, str):
        return Normalization(
            image.color, ones * np.reshape(image.mean, (-1, 1, 1)), std, channels_last
        )
    if mean_file is None:
        raise ModelError(f"the mean image {image.mean!r} is missing", "check image-inputs")
    from poolbuild.readers.caffe.mean import read_mean

    mean = read_mean(mean_file).astype(np.float64)
    sizes = port.node.shape[1:3] if channels_last else port.node.shape[2:]
    if len(mean) != len(ones):
        cause = (
            f"the mean image has {len(mean)} channels, and a {image.color} image has {len(ones)}"
        )
        raise ModelError(cause, "correct the color in image-inputs", file=mean_file.label)
    if is_flexible(sizes) or any(
        a < b for a, b in zip(mean.shape[1:], fixed_shape(sizes), strict=True)
    ):
        notes.append(
            f"input {port.name!r}: the mean image doesn't cover it, so its channel means are used"
        )
        return Normalization(image.color, mean.mean((1, 2), keepdims=True), std, channels_last)
    # Caffe crops a test image and its mean at the centre.
    height, width = fixed_shape(sizes)
    top, left = (mean.shape[1] - height) // 2, (mean.shape[2] - width) // 2
    return Normalization(
        image.color, mean[:, top : top + height, left : left + width], std, channels_last
    )


def taking_pixels(graph: Graph, images: dict[str, Normalization]) -> Graph:
    changes = {}
    for port in (port for port in graph.inputs if port.name in images):
        color, mean, std, channels_last, dtype = images[port.name]
        # The source's name for its input goes to the tensor that has those values.
        name, is_normalized = port.node.origin.tensor, mean.any() or (std != 1).any()
        x = pixels = placeholder(port.node.shape, port.node.dtype, None if is_normalized else name)
        if dtype not in (None, port.dtype):
            pixels = placeholder(port.node.shape, "uint8" if dtype == "uint8" else "float32")
            x = claimed(compose.cast(pixels, x.dtype), Origin(BETWEEN_LAYERS, x.origin.tensor))
        if is_normalized:
            if x.kind != "float":
                cause = f"input {port.name!r} is {port.dtype}, so it can't take a mean or a std"
                raise ModelError(cause, "remove them from image-inputs")
            x = compose.transpose(x, TO_NCHW) if channels_last else x
            if mean.shape == std.shape:
                vectors = (compose.floats(v.reshape(-1)) for v in (1 / std, -mean / std))
                x = apply(ops.ScaleShift(), x, *vectors)
            else:
                x = (x - mean[None]) * (1 / std[None])
            x = compose.transpose(x, TO_NHWC) if channels_last else x
            x = claimed(x, Origin(BETWEEN_LAYERS, name))
        changes[port.node] = (port._replace(node=pixels, color=color, dtype=dtype or port.dtype), x)
    return graph.with_inputs(changes) if changes else graph


def with_real_images(graph: Graph, target: str) -> tuple[Graph, set[str]]:
    """For a format with an image type: one picture of floats, channels first.

    Also gives the names of the inputs that were channels-last.
    """
    changes, turned = {}, set()
    for port in (port for port in graph.inputs if port.color):
        if port.node.shape[0] != 1:
            raise ModelError(
                f"input {port.name!r} has a batch of {port.node.shape[0]}, and an image in "
                f"{target} is one picture",
                "set its batch size to 1 in input-shapes",
            )
        is_last = _is_channels_last(port, port.color or "")
        picture = placeholder(tuple(port.node.shape[a] for a in (TO_NCHW if is_last else range(4))))
        x = compose.cast(
            compose.transpose(picture, TO_NHWC) if is_last else picture, port.node.dtype
        )
        changes[port.node] = (port._replace(node=picture, dtype="float32"), x)
        turned |= {port.name} if is_last else set()
    return graph.with_inputs(changes) if changes else graph, turned
