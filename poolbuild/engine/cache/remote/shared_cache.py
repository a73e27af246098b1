"""The local cache with a remote one behind it. Transfers run in the background, in parallel."""

from __future__ import annotations

import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import TypeVar

from poolbuild.engine.cache.entries import files_named_by
from poolbuild.engine.cache.local import LocalCache, entry_subject
from poolbuild.engine.cache.remote.daemon_pool import DaemonPool
from poolbuild.engine.cache.remote.link import Link
from poolbuild.engine.checksums import parse_checksummed, with_checksum
from poolbuild.engine.inputs.digests import hash_file
from poolbuild.engine.whole_files import remove
from poolbuild.jobs import Digest, Json, Key, SavedFile
from poolbuild.project.remote_address import REMOTE_LAYOUT, RemoteAddress
from poolbuild.results import Observer

T = TypeVar("T")
Name = TypeVar("Name", Key, Digest)
_LARGEST_ENTRY = 1 << 28
_TICK_SECONDS = 0.05


def _name(kind: str, name: Key | Digest) -> str:
    return f"{REMOTE_LAYOUT}/{kind}/{name[:2]}/{name}"


class SharedCache:
    """Made and finished on the thread that the observer listens on."""

    def __init__(
        self,
        local: LocalCache,
        address: RemoteAddress,
        observer: Observer,
        *,
        dry_run: bool = False,
    ) -> None:
        self.local = local
        self.address = address._replace(is_read_only=True) if dry_run else address
        self._link, self._observer, self._dry_run = Link(self.address), observer, dry_run
        self._home_thread = threading.current_thread()
        self._lock = threading.Lock()
        # Apart, so that small requests never queue behind large ones.
        self._asking = DaemonPool(12)
        self._downloading = DaemonPool(6)
        self._uploading = DaemonPool(4)
        self._lookups: dict[Key, Future[Json | None]] = {}
        self._downloads: dict[Digest, Future[bool]] = {}
        self._uploads: list[Future[None]] = []
        self._offered_keys: set[Key] = set()
        # The files that the remote is known to hold whole, and a lock for sending each.
        self._whole: set[Digest] = set()
        self._sending: dict[Digest, threading.Lock] = {}
        # Transfers go through a cache on this machine, so one that can't be written has a stand-in.
        self._spool, self._on_disk = local, [local]
        if not (dry_run or local.is_writable()):
            self._spool = LocalCache(tempfile.mkdtemp(prefix="poolbuild-"))
            self._on_disk = [self._spool, local]

    @property
    def is_writable(self) -> bool:
        return self._link.is_writable

    def expect(self, keys: Iterable[Key] = (), files: Iterable[SavedFile] = ()) -> None:
        for key in keys:
            if not self.local.has_entry(key):
                self._look_up(key)
        for file in () if self._dry_run else files:
            if not os.path.exists(self.local.file_path(file.sha256)):
                self._download(file)

    def get(self, key: Key) -> Json | None:
        for cache in self._on_disk:
            if (entry := cache.get(key)) is not None:
                if key not in self._offered_keys:
                    self._offer(key, entry, cache, only_if_absent=True)
                return entry
        return self._await(self._look_up(key))

    def put(self, key: Key, entry: Json, files: Mapping[Digest, str]) -> None:
        self._offered_keys.add(key)
        for cache in self._on_disk:
            cache.put(key, entry, files)
        self._offer(key, entry, self._spool, only_if_absent=False)

    def fetch(self, file: SavedFile, destination: str) -> bool:
        if any(cache.fetch(file, destination) for cache in self._on_disk):
            return True
        return bool(self._await(self._download(file))) and self._spool.fetch(file, destination)

    def share(self, paths: Mapping[Digest, str], *, only_if_absent: bool) -> bool:
        """Upload files that no entry names, given by digest, and say whether all are there now."""
        sending = [
            self._uploading.submit(partial(self._send, sha256, path, only_if_absent=only_if_absent))
            for sha256, path in paths.items()
        ]
        return all(map(self._await, sending))

    def show_progress(self) -> None:
        link = self._link
        link.check_stall_budget()
        if threading.current_thread() is self._home_thread:
            self._observer.transferred(link.downloaded, link.uploaded)

    def abandon(self) -> None:
        self._link.close()

    def finish(self) -> list[str]:
        try:
            for upload in self._uploads:
                self._await(upload)
            self.show_progress()
        finally:
            self._link.close()
            if self._spool is not self.local:
                with suppress(OSError):
                    remove(self._spool.folder)
        return [*filter(None, [self._link.warning]), *self.local.finish()]

    def _await(self, transfer: Future[T]) -> T | None:
        while not wait([transfer], _TICK_SECONDS).done:
            if not self._link.is_up:
                return None
            self.show_progress()
        return transfer.result()

    def _once(
        self, started: dict[Name, Future[T]], name: Name, pool: DaemonPool, work: Callable[[], T]
    ) -> Future[T]:
        with self._lock:
            if name not in started:
                started[name] = pool.submit(work)
            return started[name]

    def _look_up(self, key: Key) -> Future[Json | None]:
        def work() -> Json | None:
            entry = self._read_entry(key)
            if entry is not None and not self._dry_run:
                self._offered_keys.add(key)
                self._spool.put(key, entry, {})
            return entry

        return self._once(self._lookups, key, self._asking, work)

    def _read_entry(self, key: Key) -> Json | None:
        stored = self._link.read(_name("entries", key), _LARGEST_ENTRY, b"".join)
        return parse_checksummed(stored or b"", entry_subject(key))

    def _download(self, file: SavedFile) -> Future[bool]:
        digest = file.sha256

        def work() -> bool:
            receive = partial(self._spool.receive, digest)
            if is_whole := bool(self._link.read(_name("files", digest), file.size, receive)):
                self._whole.add(digest)
            return is_whole

        return self._once(self._downloads, digest, self._downloading, work)

    def _offer(self, key: Key, entry: Json, holder: LocalCache, *, only_if_absent: bool) -> None:
        """What was just converted replaces what is there, which mends damage."""

        def work() -> None:
            if only_if_absent and self._read_entry(key) is not None:
                return
            digests = (file.sha256 for file in files_named_by(entry))
            if all(self._send(x, holder.file_path(x), only_if_absent=False) for x in digests):
                self._link.write(
                    _name("entries", key), io.BytesIO(with_checksum(entry, entry_subject(key)))
                )

        self._offered_keys.add(key)
        if self.is_writable:
            self._uploads.append(self._uploading.submit(work))

    def _send(self, sha256: Digest, path: str, *, only_if_absent: bool) -> bool:
        name = _name("files", sha256)
        with self._sending.setdefault(sha256, threading.Lock()), suppress(OSError):
            if sha256 in self._whole or (only_if_absent and self._link.has(name)):
                return True
            if self.is_writable and hash_file(path) == sha256:
                with open(path, "rb") as file:
                    if self._link.write(name, file):
                        self._whole.add(sha256)
        return sha256 in self._whole
