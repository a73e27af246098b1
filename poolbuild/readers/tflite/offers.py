"""The lines of settings that a file's metadata suggests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir.graph import Port
from poolbuild.jobs import OFFER, OWN_PATH, SourceFile
from poolbuild.readers.remedies import toml_key
from poolbuild.readers.setting_matches import class_count, labelled_output, read_labels
from poolbuild.readers.tflite.metadata import Pixels, pixels_of_inputs
from poolbuild.readers.tflite.model_file import ModelFile


def offers(
    model: ModelFile, file: SourceFile, inputs: Sequence[Port | None], outputs: Sequence[Port]
) -> Iterator[str]:
    """Only lines that will work. `inputs` are in the subgraph's order, with None for a constant."""
    # No runtime reads the metadata, so a fault in it is no fault of the model.
    with suppress(ModelError):
        pairs = zip(inputs, pixels_of_inputs(model), strict=False)
        if images := [
            entry for x, pixels in pairs if x and pixels and (entry := _entry(x, pixels))
        ]:
            yield f"{OFFER}image-inputs = {{ {', '.join(images)} }}"
    with suppress(ModelError):
        classes = {x.name: class_count(x.node.shape, x.dtype, bool(x.levels)) for x in outputs}
        labelled_output(file, len(read_labels(file)), classes)
        yield f"{OFFER}labels = {OWN_PATH}"


def _entry(port: Port, pixels: Pixels) -> str | None:
    channels = 1 if pixels.color == "GRAY" else 3
    is_image = port.node.rank == 4 and port.node.shape[3] == channels
    if not is_image or max(len(pixels.mean), len(pixels.std)) not in (0, 1, channels):
        return None
    fields = [f'color = "{pixels.color}"']
    if port.node.kind == "float":
        stated = (("mean", pixels.mean), ("std", pixels.std))
        fields += [f"{key} = {_numbers(values)}" for key, values in stated if values]
    elif port.dtype != "uint8":
        # Levels of uint8 are the pixels themselves, as MediaPipe feeds them. No others are.
        return None
    return f"{toml_key(port.name)} = {{ {', '.join(fields)} }}"


def _numbers(values: tuple[float, ...]) -> str:
    texts = [str(np.float32(value)) for value in values]
    return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"
