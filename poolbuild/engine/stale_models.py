"""Builds the models that are out of date, here or on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.execute.scheduler import Limits, Task
from poolbuild.engine.obtainer import SharedWork
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.plan import Plan
from poolbuild.engine.relay import Relay
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.engine.source_builder import SourceBuilder
from poolbuild.jobs import CompileBatch
from poolbuild.project.model import Location
from poolbuild.results import ModelResult

if TYPE_CHECKING:
    from poolbuild.engine.cache.remote.shared_cache import SharedCache

# Peak memory per byte of source.
_COMPILE_MEMORY = 2
# A job on a cluster spends much of its time on transfers, so more are kept going than it has slots.
_JOBS_PER_SLOT = 2
# This machine's memory sets no limit to those.
_ANY_MEMORY = 1 << 62


def build_stale(
    plans: list[Plan],
    tree: Tree,
    cache: Cache,
    request: Request,
    session: Session,
    on_result: Callable[[ModelResult], None],
) -> list[str]:
    """Returns warnings."""
    by_source: dict[Location, list[Plan]] = {}
    for plan in plans:
        by_source.setdefault(plan.snapshot.model.graph, []).append(plan)
    background = Relay(cache, session.observer)
    threads = max(session.cores // len(by_source), 1)
    shared = SharedWork(
        cache, session.executor, background.calibrating, force=request.force, threads=threads
    )
    builder = SourceBuilder(tree, shared, request)
    builder.look_ahead(plans)
    tasks = [
        Task(
            [plan.snapshot.model.name for plan in own],
            _COMPILE_MEMORY * max(plan.snapshot.size for plan in own),
            partial(builder.run, own),
            needs_worker=not (request.dry_run or all(map(builder.is_cached, own))),
        )
        for own in by_source.values()
    ]
    if not (request.scheduler and any(task.needs_worker for task in tasks)):
        session.run(tasks, CompileBatch, on_result, background=background)
        return []
    from poolbuild.engine.execute.cluster.executor import Cluster

    cluster = Cluster(request.scheduler, cast("SharedCache", cache), session.executor)
    shared.executor = cluster
    limits = Limits(session.jobs or _JOBS_PER_SLOT * cluster.slots, _ANY_MEMORY)
    try:
        session.run(
            tasks, CompileBatch, on_result, background=background, elsewhere=(cluster, limits)
        )
    finally:
        warnings = cluster.disconnect()
    return warnings
