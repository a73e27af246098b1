"""Keeping the runtimes' processes from one model to the next.

Starting one takes about 0.2 s, which is longer than it takes to verify a small model.
"""

from __future__ import annotations

import atexit
import itertools
import sys

from poolbuild.targets import TARGETS
from poolbuild.verify.runtimes.runtime_process import OwnRuntime, Runtime

_jobs = itertools.count()
# Those that no job is using, by their module.
_idle: dict[str, Runtime] = {}


class Lease:
    """The runtimes that one job uses. Nothing else gets them until it hands them back."""

    def __init__(self) -> None:
        self._taken: dict[str, Runtime] = {}
        self._job = next(_jobs)

    def runtime(self, module: str) -> Runtime:
        """Its process starts at once, and so beside whatever the caller does next."""
        if module not in self._taken:
            is_own = module == TARGETS["mlpackage"].runtime and sys.platform != "darwin"
            runtime = _idle.pop(module, None) or (OwnRuntime if is_own else Runtime)(module)
            self._taken[module], runtime.job = runtime, self._job
            runtime.warm_up()
        return self._taken[module]

    def hand_back(self) -> None:
        for module in list(self._taken.keys() - _idle.keys()):
            _idle[module] = self._taken.pop(module)

    def close(self) -> None:
        """Stops those that were not handed back."""
        while self._taken:
            self._taken.popitem()[1].close()


@atexit.register
def stop_idle_runtimes() -> None:
    while _idle:
        _idle.popitem()[1].close()
