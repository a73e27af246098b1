"""Compiling one source to any number of artifacts."""

from __future__ import annotations

from poolbuild.compiler.description import describe
from poolbuild.compiler.drafting import draft_artifact
from poolbuild.compiler.preparation import prepare, samples_of, shared_options
from poolbuild.compiler.reading import read_source
from poolbuild.compiler.saving import save_all
from poolbuild.compiler.single_pool import POOL_LAYER, pool_digest, pool_graph, pool_options
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, Compiled, CompileJob, Made, SavedFile
from poolbuild.readers.model import ParsedModel, PoolRecord
from poolbuild.writers.base import Draft


def compile_model(job: CompileJob) -> Compiled:
    """Raises ModelError for what is wrong with the source, whatever the target."""
    source, read_options, requests, threads = job
    model = read_source(source, read_options)
    prepared: dict[ArtifactOptions, tuple[Graph, list[str]]] = {}
    for options in dict.fromkeys(shared_options(r.options) for r in requests if r.pool is None):
        notes: list[str] = []
        prepared[options] = prepare(model.graph(), model, source, options, notes), notes
    drafts: dict[ArtifactRequest, Draft] = {}
    results: dict[ArtifactRequest, Made | ModelError] = {}
    for request in requests:
        pool = None if request.pool is None else model.pools[request.pool]
        try:
            if pool:
                drafts[request] = draft_artifact(
                    pool_graph(pool), request.target, pool_options(request.options)
                )
            else:
                whole, _ = prepared[shared_options(request.options)]
                samples = samples_of(model, source, request.options)
                drafts[request] = draft_artifact(whole, request.target, request.options, samples)
        except ModelError as error:
            # Only the plain class survives the trip to the engine.
            layer = pool.layer.name if pool else error.layer
            refusal = ModelError(
                error.cause, error.remedy, file=error.file, line=error.line, layer=layer
            )
            results[request] = refusal.at(file=source.files["graph"].label)
    saved = save_all([(draft, request.path) for request, draft in drafts.items()], threads)
    for (request, draft), files in zip(drafts.items(), saved, strict=True):
        notes = prepared[shared_options(request.options)][1] if request.pool is None else []
        results[request] = _made(model, request, draft, files, notes)
    return Compiled(describe(model), tuple(results[request] for request in requests))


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
    return Made(files, draft.inputs, draft.outputs, lowering, tuple(warnings))


def _lowering_of_pools(pools: list[PoolRecord], draft: Draft) -> tuple[tuple[str, ...], ...]:
    """A pool that was merged with its twin is computed by the twin's ops."""
    found = [tuple(draft.emitted.get(pool.layer, ())) for pool in pools]
    if all(found):
        return tuple(found)
    digests = [pool_digest(pool) for pool in pools]
    of_twins = {digest: ops for digest, ops in zip(digests, found, strict=True) if ops}
    return tuple(ops or of_twins.get(d, ()) for d, ops in zip(digests, found, strict=True))
