"""Decides when a remote is too slow to be worth waiting for.

A timeout on each request isn't enough: a server may trickle bytes, or take just under the timeout
for each of a thousand requests. So all transfers share one account. Time spent on any of them is
charged to it, and bytes and answers pay it back.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A remote that does at least this well is waited for however long it takes.
SLOWEST_BYTES_PER_SECOND = 500_000
SLOWEST_ANSWER_SECONDS = 0.5
# The account is settled many times a second. A longer gap means that this process was stopped.
_LONGEST_STEP_SECONDS = 1.0


class StallBudget:
    """Adds up how far transfers have fallen behind, until that passes the limit."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self._clock = seconds, clock
        self._lock = threading.Lock()
        self._debt, self._settled_at = 0.0, clock()
        # Per transfer, the size of its last chunk. An upload counts a chunk before it travels.
        self._in_hand: dict[object, int] = {}

    @contextmanager
    def transfer(self) -> Iterator[Callable[[int], None]]:
        """Yields the function that counts its bytes."""

        def count(size: int) -> None:
            with self._lock:
                self._in_hand[count] = size
                self._settle(size / SLOWEST_BYTES_PER_SECOND)

        with self._lock:
            self._settle()
            self._in_hand[count] = 0
        try:
            yield count
        finally:
            with self._lock:
                self._settle(SLOWEST_ANSWER_SECONDS / len(self._in_hand))
                del self._in_hand[count]
                self._settle()

    def is_exhausted(self) -> bool:
        with self._lock:
            self._settle()
            return self._debt > self.seconds

    def _settle(self, paid: float = 0.0) -> None:
        before, self._settled_at = self._settled_at, self._clock()
        spent = min(self._settled_at - before, _LONGEST_STEP_SECONDS) if self._in_hand else 0.0
        # Past speed buys no right to stall.
        most_credit = sum(self._in_hand.values()) / SLOWEST_BYTES_PER_SECOND
        self._debt = max(self._debt + spent - paid, -most_credit)
