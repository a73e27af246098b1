"""Choosing the reader for a source."""

from __future__ import annotations

import importlib
from itertools import filterfalse

from poolbuild.encoding.text import SAVE_AS_UTF8, describe_undecoded, is_decoded, line_holding
from poolbuild.errors import ModelError
from poolbuild.ir.sizes import SizesDifferError, Symbol
from poolbuild.jobs import ReadOptions, Source
from poolbuild.readers.assembly import Assembly
from poolbuild.readers.files import read_text
from poolbuild.readers.model import ParsedModel
from poolbuild.sources import SOURCES


def read_model(source: Source, options: ReadOptions) -> ParsedModel:
    try:
        model = _read_with_ties(source, options)
        _require_decoded_names(model, source)
    except ModelError as error:
        raise error.at(file=source.files["graph"].label) from None
    return model


def _read_with_ties(source: Source, options: ReadOptions) -> ParsedModel:
    """Reads the model again whenever two ranges turn out to be one size. See `ties.py`."""
    reader = importlib.import_module(SOURCES[source.format].reader)
    ties: dict[Symbol, Symbol] = {}
    notes: list[str] = []
    while True:
        assembly = Assembly(source, options, ties)
        assembly.warnings += notes
        try:
            model: ParsedModel = reader.read(assembly)
            return model
        except SizesDifferError as error:
            from poolbuild.readers.ties import needed_ties

            ties = ties | needed_ties(error, assembly.sizer.ranges, notes)


def _require_decoded_names(model: ParsedModel, source: Source) -> None:
    """Names are the only text of a source that reaches an artifact."""
    names = [port.name for port in (*model.inputs, *model.outputs)]
    for record in model.layers:
        names += record.layer.name, *record.tensors
    for name in filterfalse(is_decoded, names):
        line = line_holding(name, read_text(source.files["graph"]))
        raise ModelError(describe_undecoded(name), SAVE_AS_UTF8, line=line)
