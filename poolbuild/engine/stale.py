"""Builds the models that are out of date, here or on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from poolbuild.engine.builder import Builder
from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.execute.scheduler import Limits, Task
from poolbuild.engine.obtain import SharedWork
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.plan import Plan
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.jobs import CompileJob
from poolbuild.results import ModelResult

if TYPE_CHECKING:
    from poolbuild.engine.cache.remote.shared import SharedCache

# Peak memory per byte of source.
_COMPILE_MEMORY = 2
# A job on a cluster spends much of its time on transfers, so more are kept going than it has slots.
_JOBS_PER_SLOT = 2


def build_stale(
    plans: list[Plan],
    tree: Tree,
    cache: Cache,
    request: Request,
    session: Session,
    on_result: Callable[[ModelResult], None],
) -> list[str]:
    """Returns warnings."""
    shared = SharedWork(
        cache, session.executor, force=request.force, threads=max(session.cores // len(plans), 1)
    )
    builder = Builder(tree, shared, request)
    builder.look_ahead(plans)
    tasks = [
        Task(
            plan.snapshot.model.name,
            _COMPILE_MEMORY * plan.snapshot.size,
            partial(builder.run, plan),
            needs_worker=not (request.dry_run or builder.is_cached(plan)),
        )
        for plan in plans
    ]
    if not (request.scheduler and any(task.needs_worker for task in tasks)):
        session.run(tasks, CompileJob, on_result, background=cache)
        return []
    from poolbuild.engine.execute.cluster.executor import Cluster

    cluster = Cluster(request.scheduler, cast("SharedCache", cache), session.executor)
    shared.executor = cluster
    limits = Limits(session.jobs or _JOBS_PER_SLOT * cluster.slots, memory=1 << 62)
    try:
        session.run(tasks, CompileJob, on_result, background=cache, elsewhere=(cluster, limits))
    finally:
        warnings = cluster.disconnect()
    return warnings
