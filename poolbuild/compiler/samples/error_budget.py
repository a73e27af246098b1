"""Holding an artifact to `max-error`, or to its precision's limit, on the model's samples."""

from __future__ import annotations

import glob
from typing import TYPE_CHECKING, NamedTuple

from poolbuild import file_roles
from poolbuild.compiler.contexts import capabilities_of, plan_of
from poolbuild.compiler.preparation import samples_of
from poolbuild.errors import ModelError, listing
from poolbuild.ir.graph import Graph
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, Source
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.targets import DYNAMIC, ERROR_LIMITS, TARGETS
from poolbuild.writers.base import Draft, MeasuredError

if TYPE_CHECKING:
    from poolbuild.passes.feedback.statistics import Statistics


class Settlement(NamedTuple):
    """The options that meet the budget, with the error that they give."""

    options: ArtifactOptions
    error: MeasuredError | None = None
    notes: tuple[str, ...] = ()

    def recorded_in(self, draft: Draft) -> Draft:
        return draft._replace(error=self.error, warnings=[*draft.warnings, *self.notes])


def settle(
    graph: Graph,
    model: ParsedModel,
    source: Source,
    request: ArtifactRequest,
    statistics: Statistics | None,
) -> Settlement:
    """`graph` is prepared, and the request has its ranges if it is calibrated."""
    target, asked = TARGETS[request.target], request.options
    _require_samples(model, source, request)
    if model.decoder and statistics:
        return Settlement(_with_layers_that_repay(graph, asked, statistics))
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
        statistics,
    )
    note = (
        f"{request.target} in {coarsest} comes too near its limit of {limit:g} on the samples, or "
        f"passes it, so more bits went to {listing(raised)}: set max-error for another budget"
    )
    return Settlement(
        _with_raised(asked, raised),
        MeasuredError(error, limit),
        (note,) if raised and asked.max_error is None else (),
    )


def _with_raised(asked: ArtifactOptions, raised: dict[str, str]) -> ArtifactOptions:
    own = ((glob.escape(name), precision) for name, precision in raised.items())
    return asked._replace(layer_precision=(*own, *asked.layer_precision))


def _with_layers_that_repay(
    graph: Graph, asked: ArtifactOptions, statistics: Statistics
) -> ArtifactOptions:
    from poolbuild.passes.decoder.sensitivity import layers_that_repay

    plan = plan_of([graph], asked)
    sizes = {
        x.layer.name: x.inputs[1].weights.array.size
        for x in graph.nodes
        if x.layer and statistics.has(x) and statistics.costs.get(x.layer.name)
        if plan.usual == "int4" and not plan.own(x)
    }
    chosen = layers_that_repay(statistics.costs, sizes)
    return _with_raised(asked, dict.fromkeys(chosen, "int8-dynamic"))


def _ladder(request: ArtifactRequest) -> list[str]:
    target, options = TARGETS[request.target], request.options
    usual = target.precision(options)
    higher = ["int8-dynamic"] * (usual in DYNAMIC) + ["int8"] * (usual != "fp16") + ["fp16", "fp32"]
    rungs = (target.layer_precision(x, options) for x in higher if usual != "fp32")
    return list(dict.fromkeys([usual, *rungs]))


def _has_samples(source: Source) -> bool:
    return bool(file_roles.of_kinds(source.files, file_roles.SAMPLE))


def _require_samples(model: ParsedModel, source: Source, request: ArtifactRequest) -> None:
    if request.options.max_error is None or not TARGETS[request.target].has_budget(request.options):
        return
    if model.decoder:
        cause = "max-error is measured on samples, which don't fit a decoder"
        raise ModelError(cause, "drop max-error, and raise layers with layer-precision")
    if not _has_samples(source):
        table = f" in {source.settings_table}" if source.settings_table else ""
        cause = "max-error is measured on real inputs, and the model has no samples"
        raise ModelError(cause, f'set samples = "samples/*.npz"{table}')
