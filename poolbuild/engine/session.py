"""Holds the worker processes, so that a watcher's builds can reuse them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Self

from poolbuild.jobs import CompileBatch, ReadAhead
from poolbuild.results import ModelResult, Observer

if TYPE_CHECKING:
    from poolbuild.engine.execute.executor import Executor, Job
    from poolbuild.engine.execute.jobserver import Jobserver
    from poolbuild.engine.execute.scheduler import Background, Limits, Task
    from poolbuild.engine.exports.monitor import ExportMonitor
    from poolbuild.engine.inputs.digests import Digests
    from poolbuild.project.model import Model


class Session:
    """Starts nothing, and imports nothing, until there is a job to run."""

    def __init__(
        self,
        jobs: int | None = None,
        observer: Observer | None = None,
        executor: Executor | None = None,
    ) -> None:
        self.observer = observer or Observer()
        self.jobs = jobs
        self._executor = executor
        self._jobserver: Jobserver | None = None
        # The signature of each source file when the last build looked at it.
        self.sources_seen: dict[str, str] = {}
        self.export_monitor: ExportMonitor | None = None

    @property
    def executor(self) -> Executor:
        if self._executor is None:
            from poolbuild.engine.execute.jobserver import join_jobserver
            from poolbuild.engine.execute.worker_pool import LocalWorkers

            self._jobserver = join_jobserver()
            self._executor = LocalWorkers()
        return self._executor

    @property
    def cores(self) -> int:
        """Those that it may keep busy. Under make, any beyond the first needs a token."""
        from poolbuild.engine.execute.machine import usable_cores

        if self.executor and self._jobserver:
            return 1
        return min(self.jobs, usable_cores()) if self.jobs else usable_cores()

    def warm_up(self, kind: type[Job], count: int = 1) -> None:
        """Start workers early, so that they import the compiler while this process gets ready."""
        self.executor.prepare(kind, count)

    def read_ahead(self, model: Model, digests: Digests) -> None:
        """Have a worker read a model while this process hashes it, if there is a core for that."""
        from poolbuild.engine.inputs.snapshot import steady_source

        source = steady_source(model, digests) if self.cores > 1 else None
        hint = source and ReadAhead(source, model.settings.read_options)
        self.executor.prepare(CompileBatch, 1, hint)

    def run(
        self,
        tasks: Sequence[Task],
        kind: type[Job],
        on_result: Callable[[ModelResult], None],
        *,
        background: Background | None = None,
        elsewhere: tuple[Executor, Limits] | None = None,
    ) -> None:
        from poolbuild.engine.execute.machine import free_memory, usable_cores
        from poolbuild.engine.execute.scheduler import Limits, run_tasks

        executor, limits = elsewhere or (
            self.executor,
            Limits(self.jobs or usable_cores(), free_memory(), self._jobserver),
        )
        with closing(
            run_tasks(tasks, kind, limits, executor, self.observer, background)
        ) as results:
            for result in results:
                on_result(result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor:
            self._executor.close()
        if self._jobserver:
            self._jobserver.close()
