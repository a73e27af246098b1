"""One build's connection to a remote. It counts, retries and gives up, and never raises."""

from __future__ import annotations

import io
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import BinaryIO, TypeVar

from poolbuild.engine.cache.remote.stall_budget import StallBudget
from poolbuild.engine.cache.remote.store import Missing, RemoteFault, Store
from poolbuild.errors import UsageError
from poolbuild.project.remote_address import RemoteAddress

T = TypeVar("T")
_STALL_BUDGET_SECONDS = 4.0
_WEB = ("http", "https")
_WITHHELD = "was sent no credentials, as the environment doesn't name its host"
# The cause and the remedy.
_WORDS = {
    "unreachable": ("can't be reached", "check its address and the network"),
    "slow": ("is too slow", "to wait longer, set POOLBUILD_REMOTE_TIMEOUT to a number of seconds"),
    "refusing": ("refused access", "check the credentials"),
    "failing": ("is failing", "check the server's log"),
    "unusable": ("can't be used", ""),
}


class Link:
    """Wraps a store, so that a slow or broken remote costs a warning and never the build."""

    def __init__(self, address: RemoteAddress) -> None:
        self._address, self._seconds = address, _stall_budget_seconds()
        self._stall_budget = StallBudget(self._seconds)
        self._lock, self._opening = threading.Lock(), threading.Lock()
        self._store: Store | None = None
        self._is_up, self._may_write = True, not address.is_read_only
        self._fault_warning: str | None = None
        self._how_to_log_in = _how_to_log_in(address)
        self.downloaded = self._stored = 0
        self._in_flight: dict[str, int] = {}

    @property
    def warning(self) -> str | None:
        # A server may answer a stranger with 404, which looks like an empty cache.
        if self._how_to_log_in and self._store and not self._fault_warning:
            return f"the remote cache {self._address!r} {_WITHHELD}\n  {self._how_to_log_in}"
        return self._fault_warning

    @property
    def uploaded(self) -> int:
        """What is on its way counts only while it can still arrive."""
        with self._lock:
            return self._stored + (sum(self._in_flight.values()) if self._may_write else 0)

    def check_stall_budget(self) -> None:
        """Must be called often while transfers run, as a stuck one can't tell."""
        if self._is_up and self._stall_budget.is_exhausted():
            self._give_up(RemoteFault("slow", f"it stalled for {self._stall_budget.seconds:g} s"))

    @property
    def is_up(self) -> bool:
        self.check_stall_budget()
        return self._is_up

    @property
    def is_writable(self) -> bool:
        return self._may_write and self.is_up

    def close(self) -> None:
        """Transfers end at their next chunk."""
        self._is_up = False

    def read(self, name: str, most: int, take: Callable[[Iterator[bytes]], T]) -> T | None:
        """What `take` makes of the content. None if it is missing or longer than `most`."""

        def chunks(source: Iterator[bytes], count: Callable[[int], None]) -> Iterator[bytes]:
            total = 0
            for chunk in source:
                total += len(chunk)
                if total > most or not self.is_up:
                    raise Missing
                count(len(chunk))
                with self._lock:
                    self.downloaded += len(chunk)
                yield chunk

        def attempt(store: Store, count: Callable[[int], None]) -> T:
            with closing(store.read(name)) as source:
                return take(chunks(source, count))

        return self._try(attempt, is_write=False)

    def has(self, name: str) -> bool:
        """By starting to read it, so that a server needs no method but GET and PUT."""

        def attempt(store: Store, _: object) -> bool:
            with closing(store.read(name)) as source:
                next(source, None)
            return True

        return bool(self._try(attempt, is_write=False))

    def write(self, name: str, file: BinaryIO) -> bool:
        def attempt(store: Store, count: Callable[[int], None]) -> bool:
            def body(chunk_size: int) -> Iterator[bytes]:
                file.seek(0)
                while chunk := file.read(chunk_size):
                    if not self.is_writable:
                        raise Missing
                    count(len(chunk))
                    with self._lock:
                        self._in_flight[name] = file.tell()
                    yield chunk

            self._stall_budget.seconds = self._seconds + store.write_grace
            store.write(name, file.seek(0, io.SEEK_END), body)
            return True

        is_stored = bool(self._try(attempt, is_write=True))
        with self._lock:
            sent = self._in_flight.pop(name, 0)
            self._stored += sent if is_stored else 0
        return is_stored

    def _try(
        self, attempt: Callable[[Store, Callable[[int], None]], T], *, is_write: bool
    ) -> T | None:
        """Tries again once if the remote is failing. `attempt` raises Missing to stop quietly."""
        for is_last in (False, True):
            if not (self.is_writable if is_write else self.is_up):
                break
            try:
                store = self._opened()
                with self._stall_budget.transfer() as count:
                    return attempt(store, count)
            except Missing:
                break
            except Exception as error:
                unforeseen = RemoteFault("failing", type(error).__name__)
                fault = error if isinstance(error, RemoteFault) else unforeseen
                if is_last or fault.kind != "failing":
                    self._give_up(fault, on_write=is_write)
        return None

    def _opened(self) -> Store:
        with self._opening:
            self._store = self._store or _open_store(self._address, self._seconds)
            return self._store

    def _give_up(self, fault: RemoteFault, *, on_write: bool = False) -> None:
        cause, remedy = _WORDS[fault.kind]
        outcome = "building without it"
        still_reads = on_write and fault.kind in ("refusing", "failing")
        if still_reads:
            outcome = "nothing more is uploaded"
            if fault.kind == "refusing":
                cause, remedy = "refused an upload", "check the credentials, or make it read-only"
        cause, remedy = f"{cause} ({fault.detail})", fault.remedy or remedy
        if self._how_to_log_in and fault.kind == "refusing":
            cause, remedy = f"{cause}, and {_WITHHELD}", self._how_to_log_in
        message = f"the remote cache {self._address!r} {cause}; {outcome}\n  {remedy}"
        with self._lock:
            if self._is_up:
                self._fault_warning = self._fault_warning or message.rstrip()
            self._may_write, self._is_up = False, self._is_up and still_reads


def _open_store(address: RemoteAddress, timeout: float) -> Store:
    if not address.scheme:
        from poolbuild.engine.cache.remote.folder import FolderStore

        return FolderStore(address.location, must_exist=address.is_read_only)
    if address.scheme in _WEB:
        from poolbuild.engine.cache.remote.web import WebStore

        return WebStore(address, timeout)
    from poolbuild.engine.cache.remote.objects import ObjectStore

    return ObjectStore(address, timeout)


def _how_to_log_in(address: RemoteAddress) -> str | None:
    """None unless the environment has credentials that this server isn't given."""
    if address.scheme not in _WEB:
        return None
    from poolbuild.engine.cache.remote.credentials import how_to_send_them, is_withheld_from

    return how_to_send_them(address) if is_withheld_from(address) else None


def _stall_budget_seconds() -> float:
    written = os.environ.get("POOLBUILD_REMOTE_TIMEOUT")
    try:
        seconds = float(written or _STALL_BUDGET_SECONDS)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e6:
        raise UsageError(f"POOLBUILD_REMOTE_TIMEOUT is {written!r}", "give a number of seconds")
    return seconds
