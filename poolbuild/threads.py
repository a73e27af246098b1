"""Spreading work that releases the interpreter's lock: hashing, converting and copying.

concurrent.futures would do, but importing it takes a twentieth of a small model's build.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """The caller's thread is one of them. After a failure, no further item is started."""
    results: dict[int, Result] = {}
    failures: list[BaseException] = []
    pending = iter(list(enumerate(items)))

    def drain() -> None:
        try:
            for index, item in pending:
                if not failures:
                    results[index] = function(item)
        except BaseException as error:
            failures.append(error)

    others = [
        threading.Thread(target=drain, daemon=True) for _ in range(1, min(threads, len(items)))
    ]
    for thread in others:
        thread.start()
    drain()
    for thread in others:
        thread.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
