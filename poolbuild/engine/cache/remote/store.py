"""What every kind of remote offers, and the ways in which it fails."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Literal, Protocol, TypeAlias

# Gives a file's bytes from the start, in chunks of the size that is asked for.
Body: TypeAlias = Callable[[int], Iterator[bytes]]
FaultKind: TypeAlias = Literal["unreachable", "slow", "refusing", "failing", "unusable"]
_CHECK_ADDRESS = "check its address, and the server's log"
_ALLOW_PUT = "let the server take PUT at this address, or make the cache read-only"
# By HTTP status. Only the first three are about credentials, which is what a refusal suggests.
_REMEDIES = {
    **dict.fromkeys((401, 403, 407), ""),
    **dict.fromkeys((404, 405, 501), _ALLOW_PUT),
    409: "have the server create missing folders, as nginx's create_full_put_path does",
    413: "raise the server's limit on a request's size, such as nginx's client_max_body_size",
}


class Missing(Exception):
    """The store works, and has nothing under this name."""


class RemoteFault(Exception):
    """`detail` is shown to the user, so it never quotes a library, which might quote a secret."""

    def __init__(self, kind: FaultKind, detail: str, remedy: str = "") -> None:
        """Without a remedy, the usual one for its kind is shown."""
        super().__init__(kind, detail)
        self.kind, self.detail, self.remedy = kind, detail, remedy

    @classmethod
    def untrusted(cls) -> RemoteFault:
        return cls("unusable", "its certificate isn't trusted; see SSL_CERT_FILE")


class Store(Protocol):
    """Called from several threads. Both methods raise RemoteFault, and may block for good."""

    # Seconds of delay to put up with, beyond the timeout, in a build that uploads.
    write_grace: float

    def read(self, name: str) -> Generator[bytes, None, None]:
        """Raises Missing."""

    def write(self, name: str, size: int, body: Body) -> None:
        """Replaces what is there."""


def status_fault(status: int) -> RemoteFault:
    if status in (408, 429) or (status >= 500 and status not in _REMEDIES):
        return RemoteFault("failing", f"HTTP {status}")
    return RemoteFault("refusing", f"HTTP {status}", _REMEDIES.get(status, _CHECK_ADDRESS))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
