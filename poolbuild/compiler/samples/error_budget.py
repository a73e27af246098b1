"""Holding an artifact to `max-error`, or to its precision's limit, on the model's samples."""

from __future__ import annotations

import glob
from typing import NamedTuple

from poolbuild import file_roles
from poolbuild.compiler.contexts import capabilities_of, plan_of
from poolbuild.compiler.preparation import samples_of
from poolbuild.errors import ModelError, listing
from poolbuild.ir.graph import Graph
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, Source
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.targets import DYNAMIC, ERROR_LIMITS, TARGETS
from poolbuild.writers.base import Draft, MeasuredError


class Settlement(NamedTuple):
    """The options that meet the budget, with the error that they give."""

    options: ArtifactOptions
    error: MeasuredError | None = None
    notes: tuple[str, ...] = ()

    def recorded_in(self, draft: Draft) -> Draft:
        return draft._replace(error=self.error, warnings=[*draft.warnings, *self.notes])


def settle(
    graph: Graph, model: ParsedModel, source: Source, request: ArtifactRequest
) -> Settlement:
    """`graph` is prepared, and the request has its ranges if it is calibrated."""
    target, asked = TARGETS[request.target], request.options
    require_samples_for_a_budget(model, source, request)
    if model.decoder or not (target.has_budget(asked) and _has_samples(source)):
        return Settlement(asked)
    from poolbuild.passes.budget.search import Budget, raises_within

    options, coarsest = target.used_options(asked), target.all_precisions(asked)[0]
    limit = asked.max_error or ERROR_LIMITS[coarsest]
    raised, error = raises_within(
        Budget(limit, asked.max_error is None, _ladder(request)),
        graph,
        plan_of([graph], options),
        capabilities_of(request.target, options),
        lambda: samples_of(model, source, asked),
        request.ranges,
    )
    own = tuple((glob.escape(name), precision) for name, precision in raised.items())
    note = (
        f"{request.target} in {coarsest} comes too near its limit of {limit:g} on the samples, or "
        f"passes it, so more bits went to {listing(raised)}: set max-error for another budget"
    )
    return Settlement(
        asked._replace(layer_precision=(*own, *asked.layer_precision)),
        MeasuredError(error, limit),
        (note,) if raised and asked.max_error is None else (),
    )


def _ladder(request: ArtifactRequest) -> list[str]:
    target, options = TARGETS[request.target], request.options
    usual = target.precision(options)
    higher = ["int8-dynamic"] * (usual in DYNAMIC) + ["int8"] * (usual != "fp16") + ["fp16", "fp32"]
    rungs = (target.layer_precision(x, options) for x in higher if usual != "fp32")
    return list(dict.fromkeys([usual, *rungs]))


def _has_samples(source: Source) -> bool:
    return bool(file_roles.of_kinds(source.files, file_roles.SAMPLE))


def require_samples_for_a_budget(
    model: ParsedModel, source: Source, request: ArtifactRequest
) -> None:
    if request.options.max_error is None or not TARGETS[request.target].has_budget(request.options):
        return
    if model.decoder:
        cause = "max-error is measured on samples, which don't fit a decoder"
        raise ModelError(cause, "drop max-error, and raise layers with layer-precision")
    if not _has_samples(source):
        table = f" in {source.settings_table}" if source.settings_table else ""
        cause = "max-error is measured on real inputs, and the model has no samples"
        raise ModelError(cause, f'set samples = "samples/*.npz"{table}')
