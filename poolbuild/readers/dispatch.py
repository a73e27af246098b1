"""Choosing the reader for a source."""

from __future__ import annotations

import importlib

from poolbuild.errors import ModelError
from poolbuild.jobs import ReadOptions, Source
from poolbuild.readers.model import Model


def read_model(source: Source, options: ReadOptions) -> Model:
    """The reader of a format is `read` in `poolbuild.readers.<format>.reader`."""
    reader = importlib.import_module(f"poolbuild.readers.{source.format}.reader")
    try:
        model: Model = reader.read(source, options)
    except ModelError as error:
        raise error.at(file=source.files["graph"].label) from None
    return model
