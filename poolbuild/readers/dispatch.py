"""Choosing the reader for a source."""

from __future__ import annotations

import importlib
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from types import ModuleType

from poolbuild import file_roles
from poolbuild.encoding.text import SAVE_AS_UTF8, describe_undecoded, is_decoded, line_holding
from poolbuild.errors import ModelError
from poolbuild.ir.sizes import SizesDifferError, Symbol
from poolbuild.jobs import ReadOptions, Source
from poolbuild.readers.assembly import Assembly
from poolbuild.readers.open_axes import OpenAxesError
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.source_files import read_text
from poolbuild.readers.unread_layers import Misfit, Unread, refusal_of
from poolbuild.sources import SOURCES


def read_model(source: Source, options: ReadOptions) -> ParsedModel:
    try:
        return _read(source, options, {})
    except ModelError as fault:
        raise _with_the_rest(fault, source, options) from None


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
        raise _with_the_rest(fault, source, options) from None


def hidden_layers(source: Source, options: ReadOptions, known: Collection[str]) -> list[Unread]:
    """Those that can't be read, besides the `known` ones, which may have hidden them."""
    survey = Assembly(source, options, forgives=True, surveys=True)
    with suppress(ModelError):
        _reader(source).read(survey)
    return [each for each in survey.unread if each.layer.name not in known]


def _first_misfit(source: Source, options: ReadOptions) -> Misfit | None:
    assembly = Assembly(source, options)
    try:
        _reader(source).read(assembly)
    except ModelError:
        return assembly.misfit or Misfit(len(assembly.layers), [])
    return assembly.misfit


def _reader(source: Source) -> ModuleType:
    return importlib.import_module(SOURCES[source.format].reader)


def _with_the_rest(fault: ModelError, source: Source, options: ReadOptions) -> ModelError:
    """The error with what would be met next, and with sizes that suit the model if it needs any."""
    if isinstance(fault, OpenAxesError):
        from poolbuild.readers.size_search import fitting_sizes

        axes = fault.axes
        sizes = fitting_sizes(axes, options, partial(_first_misfit, source))
        fault.remedy = axes.remedy(sizes or axes.examples)
        options = axes.options_with(options, sizes or axes.examples)
    elif fault.layer is None or isinstance(fault, SizesDifferError):
        return fault
    rest = hidden_layers(source, options, [fault.layer or ""])
    return fault.along_with(refusal_of(rest, source)) if rest else fault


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
    notes: list[str] = []
    while True:
        assembly = Assembly(source, options, ties, forgives=forgives)
        assembly.warnings += notes
        try:
            model: ParsedModel = _reader(source).read(assembly)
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
