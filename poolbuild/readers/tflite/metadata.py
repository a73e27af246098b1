"""The labels and the pixel normalisation that a file's metadata holds. It imports nothing heavy."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from poolbuild.encoding import tflite_metadata_schema as schema
from poolbuild.encoding.flatbuffer_view import Flatbuffer, View
from poolbuild.encoding.text import decode_text
from poolbuild.errors import ModelError
from poolbuild.jobs import SourceFile
from poolbuild.readers.source_files import FETCH_AGAIN
from poolbuild.readers.tflite.model_file import ModelFile

_COLORS = {schema.COLOR_SPACES[color]: color for color in ("RGB", "GRAY")}
_MOST_LABEL_BYTES = 1 << 24


class Pixels(NamedTuple):
    """How an input's values follow from a picture's. Each tuple is empty if it isn't stated."""

    color: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


def _ports(model: ModelFile, side: str) -> Iterator[View]:
    """What is said of each input or output of the first subgraph."""
    if data := model.metadata(schema.METADATA_NAME):
        subgraphs = Flatbuffer(data, model.damage).root(schema.ModelMetadata)["subgraph_metadata"]
        yield from model.tables(subgraphs[0], f"{side}_tensor_metadata") if subgraphs else ()


def pixels_of_inputs(model: ModelFile) -> Iterator[Pixels | None]:
    for port in _ports(model, "input"):
        image = port["content"] and port["content"]["content_properties"]
        color = image and image.type is schema.ImageProperties and _COLORS.get(image["color_space"])
        steps = filter(None, (unit["options"] for unit in port["process_units"]))
        mean, std = next(((step["mean"], step["std"]) for step in steps), ((), ()))
        is_sound = all(map(math.isfinite, mean + std)) and all(std)
        yield Pixels(color, mean, std) if color and is_sound else None


def labels_text(file: SourceFile) -> str:
    """Of the first file of labels that an output names. Others are its translations."""
    files = (x for port in _ports(ModelFile(file), "output") for x in port["associated_files"])
    name = next((x["name"] for x in files if x["type"] == schema.TENSOR_AXIS_LABELS), None)
    if name is None:
        remedy = "name a text file, with one label on each line"
        raise ModelError("its metadata holds no labels for an output", remedy, file=file.label)
    import zipfile

    try:
        # The archive follows the model.
        with zipfile.ZipFile(file.path) as archive, archive.open(name) as member:
            return decode_text(member.read(_MOST_LABEL_BYTES))
    except Exception as error:  # Each of zipfile's decoders has its own exception types.
        cause = f"its labels, {name!r}, can't be unpacked ({error})"
        raise ModelError(cause, FETCH_AGAIN, file=file.label) from None
