"""What the engine asks of whatever runs its jobs: local processes, or a cluster."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from poolbuild.jobs import CompileBatch, InspectJob, ReadAhead, VerifyJob

Job: TypeAlias = CompileBatch | InspectJob | VerifyJob
# It is given a `Progress` by a batch, and a `Verifying` by a `VerifyJob`.
Report: TypeAlias = Callable[[Any], None]


class Cancelled(Exception):
    """The executor was closed under a job."""


class Executor(Protocol):
    """Runs jobs outside the build's own process."""

    def prepare(self, kind: type[Job], count: int, hint: ReadAhead | None = None) -> None:
        """Says that this many such jobs may soon run at once, and perhaps what the first reads."""

    def run(self, job: Job, report: Report | None = None) -> Any:
        """Block until the job is done. Called from several threads at once.

        Returns a `Compiled` or an error for each job of a batch, an `Inspection`, or verdicts.
        Raises ModelError, also for a crash, or OSError, or Cancelled.
        """

    def close(self) -> None:
        """Stop all jobs, and leave no process behind."""
