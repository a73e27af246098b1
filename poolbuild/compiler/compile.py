"""Compiling one source to any number of artifacts."""

from __future__ import annotations

from collections.abc import Callable

from poolbuild import file_roles
from poolbuild.compiler.drafts import draft_artifact
from poolbuild.compiler.manifest.contents import contents_of
from poolbuild.compiler.manifest.description import describe
from poolbuild.compiler.manifest.single_pool import (
    POOL_LAYER,
    pool_digest,
    pool_graph,
    pool_options,
)
from poolbuild.compiler.preparation import samples_of
from poolbuild.compiler.samples.error_budget import settle
from poolbuild.compiler.saving import save_all
from poolbuild.compiler.shared_work import SharedWork
from poolbuild.errors import ModelError
from poolbuild.ir.program import Program
from poolbuild.jobs import (
    ArtifactRequest,
    CompileBatch,
    Compiled,
    CompileJob,
    Made,
    Progress,
    Ranges,
    ReadOptions,
    SavedFile,
    Source,
)
from poolbuild.passes.lower.refusals import TargetLacksError
from poolbuild.readers.parsed_model import ParsedModel, PoolRecord
from poolbuild.targets import TARGETS, is_bundle
from poolbuild.writers.base import Draft


def compile_batch(
    batch: CompileBatch, report: Callable[[Progress], None]
) -> tuple[Compiled | ModelError, ...]:
    shared = SharedWork(max(job.threads for job in batch.jobs), report)

    def attempt(job: CompileJob) -> Compiled | ModelError:
        try:
            return compile_model(job, shared)
        except ModelError as error:
            return error

    return tuple(map(attempt, batch.jobs))


def compile_model(job: CompileJob, shared: SharedWork | None = None) -> Compiled:
    """Raises ModelError for what is wrong with the source, whatever the target."""
    source, read_options, requests, threads = job
    shared = shared or SharedWork(threads)
    model = shared.model(source, read_options)
    if model.refusal and (asked := [r for r in requests if r.pool is None]):
        from poolbuild.compiler.obstacles import whole_refusal

        raise whole_refusal(model.refusal, model, source, read_options, asked)
    wholes = {
        r: shared.prepared(source, read_options, r.options) for r in requests if r.pool is None
    }
    drafts: dict[ArtifactRequest, Draft] = {}
    measured: dict[ArtifactRequest, Ranges | None] = {}
    results: dict[ArtifactRequest, Made | ModelError] = {}
    for request in requests:
        try:
            drafts[request], measured[request] = draft_request(
                source, read_options, request, shared
            )
        except ModelError as error:
            if isinstance(error, TargetLacksError) and request.pool is None:
                from poolbuild.compiler.obstacles import all_lacks

                error = all_lacks(error, wholes[request].graph, model, source, request.options)
            if request.pool is not None:
                error.layer = model.pools[request.pool].layer.name
            results[request] = error.at(file=source.files[file_roles.GRAPH].label)
    saved = save_all([(draft, request.path) for request, draft in drafts.items()], threads)
    for (request, draft), files in zip(drafts.items(), saved, strict=True):
        if isinstance(files, ModelError):
            results[request] = files.at(file=source.files[file_roles.GRAPH].label)
            continue
        notes = wholes[request].notes if request.pool is None else []
        results[request] = _made(model, request, draft, files, notes)
    return Compiled(
        describe(model), tuple(results[r] for r in requests), tuple(map(measured.get, requests))
    )


def draft_request(
    source: Source, read_options: ReadOptions, request: ArtifactRequest, shared: SharedWork
) -> tuple[Draft, Ranges | None]:
    """Also gives the ranges that had to be calibrated for it, if any."""
    target, _, options, pool, ranges, _ = request
    if is_bundle(target):
        from poolbuild.compiler.bundles import draft_bundle

        return draft_bundle(source, read_options, request, shared), None
    model, measured = shared.model(source, read_options), None
    if pool is not None:
        return draft_artifact(
            Program.of(pool_graph(model.pools[pool])), target, pool_options(options)
        ), None
    if model.decoder and TARGETS[target].is_calibrated(options):
        raise ModelError("a decoder can't be in int8-full", 'choose "int8-dynamic" or "int4"')
    statistics = shared.statistics(source, read_options, request)
    if ranges is None and TARGETS[target].is_calibrated(options):
        ranges = measured = shared.ranges(source, read_options, options)
    if ranges and options.max_error is not None:
        from poolbuild.passes.quantize.calibration import with_room

        ranges = with_room(ranges)
    prepared = shared.prepared(source, read_options, options).graph
    settled = settle(prepared, model, source, request._replace(ranges=ranges), statistics)
    # Samples fit the source's ports, which a decoder no longer has.
    samples = () if model.decoder else samples_of(model, source, options)
    # What a decoder raises stays quantised, and so leaves its prepared graph as it is.
    request = request if model.decoder else request._replace(options=settled.options)
    program = shared.program(source, read_options, request)
    draft = draft_artifact(program, target, settled.options, samples, ranges, statistics)
    return settled.recorded_in(draft), measured


def _made(
    model: ParsedModel,
    request: ArtifactRequest,
    draft: Draft,
    files: tuple[SavedFile, ...],
    notes: list[str],
) -> Made:
    if request.pool is None:
        lowering = _lowering_of_pools(model.pools, draft)
    else:
        lowering = (tuple(draft.emitted.get(POOL_LAYER, ())),)
    warnings = dict.fromkeys([*notes, *draft.warnings])
    ports, contents = (draft.inputs, draft.outputs), contents_of(draft, request.target)
    return Made(files, *ports, lowering, tuple(warnings), draft.precision, contents)


def _lowering_of_pools(pools: list[PoolRecord], draft: Draft) -> tuple[tuple[str, ...], ...]:
    """A pool that was merged with its twin is computed by the twin's ops."""
    found = [tuple(draft.emitted.get(pool.layer, ())) for pool in pools]
    if all(found):
        return tuple(found)
    digests = [pool_digest(pool) for pool in pools]
    of_twins = {digest: ops for digest, ops in zip(digests, found, strict=True) if ops}
    return tuple(ops or of_twins.get(d, ()) for d, ops in zip(digests, found, strict=True))
