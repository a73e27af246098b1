"""Passing on what other threads are doing. An observer hears only on the build's own thread."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from poolbuild.engine.cache.protocol import Cache
from poolbuild.results import Observer


class Relay:
    """Queues the news of tasks until the scheduler, whose `Background` it is, shows progress."""

    def __init__(self, cache: Cache, observer: Observer) -> None:
        self._cache, self._observer = cache, observer
        self._news: deque[Callable[[], None]] = deque()

    def calibrating(self, model: str, done: int, total: int) -> None:
        self._news.append(partial(self._observer.calibrating, model, done, total))

    def verifying(self, model: str, stage: str) -> None:
        self._news.append(partial(self._observer.verifying, model, stage))

    def show_progress(self) -> None:
        while self._news:
            self._news.popleft()()
        self._cache.show_progress()

    def abandon(self) -> None:
        self._cache.abandon()
