"""What every kind of remote offers, and the ways in which it fails."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Literal, Protocol, TypeAlias

# Gives a file's bytes from the start, in chunks of the size that is asked for.
Body: TypeAlias = Callable[[int], Iterator[bytes]]
FaultKind: TypeAlias = Literal["unreachable", "slow", "refusing", "failing", "unusable"]


class Missing(Exception):
    """The store works, and has nothing under this name."""


class RemoteFault(Exception):
    """`detail` is shown to the user, so it never quotes a library, which might quote a secret."""

    def __init__(self, kind: FaultKind, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind, self.detail = kind, detail


class Store(Protocol):
    """Called from several threads. Both methods raise RemoteFault, and may block for good."""

    # Seconds of delay to put up with, beyond the timeout, in a build that uploads.
    write_grace: float

    def read(self, name: str) -> Generator[bytes, None, None]:
        """Raises Missing."""

    def write(self, name: str, size: int, body: Body) -> None:
        """Replaces what is there."""


def status_fault(status: int) -> RemoteFault:
    is_transient = status >= 500 or status in (408, 429)
    return RemoteFault("failing" if is_transient else "refusing", f"HTTP {status}")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
