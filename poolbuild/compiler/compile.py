"""Compiling one source to any number of artifacts."""

from __future__ import annotations

from poolbuild.compiler.description import describe
from poolbuild.compiler.planning import plan_artifact
from poolbuild.compiler.preparation import prepare
from poolbuild.compiler.saving import save_all
from poolbuild.compiler.single_pool import POOL_LAYER, pool_graph, pool_options
from poolbuild.errors import ModelError
from poolbuild.jobs import Compiled, CompileJob, Made, Order, SavedFile
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.model import Model
from poolbuild.writers.base import Plan


def compile_model(job: CompileJob) -> Compiled:
    """Raises ModelError for what is wrong with the source, whatever the target."""
    source, options, orders, threads = job
    model = read_model(source, options)
    notes: list[str] = []
    if any(order.pool is None for order in orders):
        whole = prepare(model.graph(), model, source, options, notes)
    plans: dict[Order, Plan] = {}
    results: dict[Order, Made | ModelError] = {}
    for order in orders:
        pool = None if order.pool is None else model.pools[order.pool]
        try:
            if pool:
                plans[order] = plan_artifact(pool_graph(pool), order.target, pool_options(options))
            else:
                plans[order] = plan_artifact(whole, order.target, options)
        except ModelError as error:
            # Only the plain class survives the trip to the engine.
            layer = pool.layer.name if pool else error.layer
            refusal = ModelError(error.cause, error.remedy, line=error.line, layer=layer)
            results[order] = refusal.at(file=source.files["graph"].label)
    saved = save_all([(plan, order.path) for order, plan in plans.items()], threads)
    for (order, plan), files in zip(plans.items(), saved, strict=True):
        results[order] = _made(model, order, plan, files, notes)
    return Compiled(describe(model), tuple(results[order] for order in orders))


def _made(
    model: Model, order: Order, plan: Plan, files: tuple[SavedFile, ...], notes: list[str]
) -> Made:
    is_whole = order.pool is None
    layers = [pool.layer for pool in model.pools] if is_whole else [POOL_LAYER]
    lowering = tuple(tuple(plan.emitted.get(layer, ())) for layer in layers)
    warnings = dict.fromkeys([*notes, *plan.warnings] if is_whole else plan.warnings)
    return Made(files, plan.inputs, plan.outputs, lowering, tuple(warnings))
