"""Compiling one source to any number of artifacts."""

from __future__ import annotations

from poolbuild.compiler.description import describe
from poolbuild.compiler.planning import lowering_of, plan_artifact
from poolbuild.compiler.preparation import prepare
from poolbuild.compiler.saving import save
from poolbuild.compiler.single_pool import POOL_LAYER, pool_graph, pool_options
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.jobs import Compiled, CompileJob, Made, Options, Order
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.model import Model


def compile_model(job: CompileJob) -> Compiled:
    """Raises ModelError for what is wrong with the source, whatever the target."""
    model = read_model(job.source, job.options)
    whole = None
    notes: list[str] = []
    if any(order.pool is None for order in job.orders):
        whole = prepare(model.graph(), model, job.source, job.options, notes)
    results: list[Made | ModelError] = []
    for order in job.orders:
        try:
            results.append(_made(model, whole, order, job.options, notes))
        except ModelError as error:
            layer = None if order.pool is None else model.pools[order.pool].layer.name
            plain = ModelError(
                error.cause, error.remedy, line=error.line, layer=layer or error.layer
            )
            results.append(plain.at(file=job.source.files["graph"].label))
    return Compiled(describe(model), tuple(results))


def _made(
    model: Model, whole: Graph | None, order: Order, options: Options, notes: list[str]
) -> Made:
    if order.pool is None:
        assert whole
        plan = plan_artifact(whole, order.target, options)
        plan = plan._replace(warnings=notes + plan.warnings)
        lowering = tuple(lowering_of(pool, plan) for pool in model.pools)
    else:
        plan = plan_artifact(
            pool_graph(model.pools[order.pool]), order.target, pool_options(options)
        )
        lowering = (tuple(plan.emitted.get(POOL_LAYER, ())),)
    warnings = tuple(dict.fromkeys(plan.warnings))
    return Made(save(plan, order.path), plan.inputs, plan.outputs, lowering, warnings)
