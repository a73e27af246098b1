"""Keeping the runtimes' processes from one model to the next.

Starting one takes about 0.2 s, which is longer than it takes to verify a small model.
"""

from __future__ import annotations

import atexit

from poolbuild.verify.runtimes.runtime_process import Runtime

# Those that no job is using, by their module.
_idle: dict[str, Runtime] = {}


class Lease:
    """The runtimes that one job uses. Nothing else gets them until it hands them back."""

    def __init__(self) -> None:
        self._taken: dict[str, Runtime] = {}

    def runtime(self, module: str) -> Runtime:
        if module not in self._taken:
            self._taken[module] = _idle.pop(module) if module in _idle else Runtime(module)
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
