"""Compiling one source to any number of artifacts."""

from __future__ import annotations

from poolbuild.compiler.description import describe
from poolbuild.compiler.planning import plan_artifact
from poolbuild.compiler.preparation import prepare, shared_options
from poolbuild.compiler.saving import save_all
from poolbuild.compiler.single_pool import POOL_LAYER, pool_graph, pool_options
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, Compiled, CompileJob, Made, SavedFile
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.model import Model
from poolbuild.writers.base import Plan


def compile_model(job: CompileJob) -> Compiled:
    """Raises ModelError for what is wrong with the source, whatever the target."""
    source, read_options, requests, threads = job
    model = read_model(source, read_options)
    prepared: dict[ArtifactOptions, tuple[Graph, list[str]]] = {}
    for options in dict.fromkeys(shared_options(r.options) for r in requests if r.pool is None):
        notes: list[str] = []
        prepared[options] = prepare(model.graph(), model, source, options, notes), notes
    plans: dict[ArtifactRequest, Plan] = {}
    results: dict[ArtifactRequest, Made | ModelError] = {}
    for request in requests:
        pool = None if request.pool is None else model.pools[request.pool]
        try:
            if pool:
                plans[request] = plan_artifact(
                    pool_graph(pool), request.target, pool_options(request.options)
                )
            else:
                whole, _ = prepared[shared_options(request.options)]
                plans[request] = plan_artifact(whole, request.target, request.options)
        except ModelError as error:
            # Only the plain class survives the trip to the engine.
            layer = pool.layer.name if pool else error.layer
            refusal = ModelError(error.cause, error.remedy, line=error.line, layer=layer)
            results[request] = refusal.at(file=source.files["graph"].label)
    saved = save_all([(plan, request.path) for request, plan in plans.items()], threads)
    for (request, plan), files in zip(plans.items(), saved, strict=True):
        notes = prepared[shared_options(request.options)][1] if request.pool is None else []
        results[request] = _made(model, request, plan, files, notes)
    return Compiled(describe(model), tuple(results[request] for request in requests))


def _made(
    model: Model,
    request: ArtifactRequest,
    plan: Plan,
    files: tuple[SavedFile, ...],
    notes: list[str],
) -> Made:
    is_whole = request.pool is None
    layers = [pool.layer for pool in model.pools] if is_whole else [POOL_LAYER]
    lowering = tuple(tuple(plan.emitted.get(layer, ())) for layer in layers)
    warnings = dict.fromkeys([*notes, *plan.warnings])
    return Made(files, plan.inputs, plan.outputs, lowering, tuple(warnings))
