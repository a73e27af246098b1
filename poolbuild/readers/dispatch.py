"""Choosing the reader for a source."""

from __future__ import annotations

import importlib
from contextlib import suppress
from itertools import filterfalse

from poolbuild import file_roles
from poolbuild.encoding.text import SAVE_AS_UTF8, describe_undecoded, is_decoded, line_holding
from poolbuild.errors import ModelError
from poolbuild.ir.sizes import SizesDifferError, Symbol
from poolbuild.jobs import ReadOptions, Source
from poolbuild.readers.assembly import Assembly
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.source_files import read_text
from poolbuild.sources import SOURCES


def read_model(source: Source, options: ReadOptions) -> ParsedModel:
    return _read(source, options, {})


def read_despite_faults(
    source: Source, options: ReadOptions
) -> tuple[ParsedModel, ModelError | None]:
    """As much of a faulty model as can be read, and its first fault. Raises that if no pool can."""
    ties: dict[Symbol, Symbol] = {}
    try:
        return _read(source, options, ties), None
    except ModelError as fault:
        with suppress(ModelError):
            if (model := _read(source, options, ties, forgives=True)).pools:
                return model, fault
        raise


def _read(
    source: Source, options: ReadOptions, ties: dict[Symbol, Symbol], *, forgives: bool = False
) -> ParsedModel:
    try:
        model = _read_with_ties(source, options, ties, forgives)
        _require_decoded_names(model, source)
    except ModelError as error:
        raise error.at(file=source.files[file_roles.GRAPH].label) from None
    return model


def _read_with_ties(
    source: Source, options: ReadOptions, ties: dict[Symbol, Symbol], forgives: bool
) -> ParsedModel:
    """Adds to `ties` and reads again whenever two ranges turn out to be one size. See `ties.py`."""
    reader = importlib.import_module(SOURCES[source.format].reader)
    notes: list[str] = []
    while True:
        assembly = Assembly(source, options, ties, forgives=forgives)
        assembly.warnings += notes
        try:
            model: ParsedModel = reader.read(assembly)
            return model
        except SizesDifferError as error:
            from poolbuild.readers.ties import needed_ties

            ties |= needed_ties(error, assembly.sizer.ranges, notes)


def _require_decoded_names(model: ParsedModel, source: Source) -> None:
    """Names are the only text of a source that reaches an artifact."""
    names = [port.name for port in (*model.inputs, *model.outputs)]
    for record in model.layers:
        names += record.layer.name, *record.tensors
    for name in filterfalse(is_decoded, names):
        line = line_holding(name, read_text(source.files[file_roles.GRAPH]))
        raise ModelError(describe_undecoded(name), SAVE_AS_UTF8, line=line)
