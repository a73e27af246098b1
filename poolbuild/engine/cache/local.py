"""The cache: entries by key, and the files that they name by digest.

Any file in it may vanish or be damaged at any moment, and that is only ever a miss. So builds
share it without locks, and trimming need not know which entry names which file.
"""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256

from poolbuild.engine.checksums import read_checksummed, with_checksum
from poolbuild.engine.inputs.digests import hash_file
from poolbuild.engine.whole_files import copy_file, locked, remove, unique_name, write_whole
from poolbuild.errors import UsageError
from poolbuild.jobs import Digest, Json, Key, SavedFile
from poolbuild.project.setting_values import byte_count

DEFAULT_SIZE = 10_000_000_000
# Trimming goes below the cap, so that the next build needn't trim again.
_TRIM_TO = 0.9
# A scratch file this old was left by a build that was killed.
_ABANDONED_SECONDS = 3600
_USAGE = "usage 1"


def cache_folder() -> str:
    if chosen := os.environ.get("POOLBUILD_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(default), "poolbuild"
    )


def entry_subject(key: Key) -> str:
    return f"entry 1 {key}"


def open_cache(size_setting: int | None = None) -> LocalCache:
    size = DEFAULT_SIZE if size_setting is None else size_setting
    if written := os.environ.get("POOLBUILD_CACHE_SIZE"):
        try:
            size = byte_count(written)
        except UsageError as error:
            raise error.at(file="POOLBUILD_CACHE_SIZE") from None
    return LocalCache(cache_folder(), size)


class LocalCache:
    """The cache in a folder of this machine. See `Cache` for what its methods promise."""

    def __init__(self, folder: str, size: int = DEFAULT_SIZE) -> None:
        self.folder = folder
        # All of it lies in one subfolder, so that clearing it touches nothing of anyone else's.
        self.store = f"{folder}/store-v1"
        self._scratch = f"{self.store}/scratch"
        self._size = size
        # The sizes of what was stored. A list, as threads may append to one without a lock.
        self._added: list[int] = []
        self._fault: OSError | None = None

    def get(self, key: Key) -> Json | None:
        path = self._path("entries", key)
        entry = read_checksummed(path, entry_subject(key))
        if entry is not None:
            _mark_used(path)
        return entry

    def put(self, key: Key, entry: Json, files: Mapping[Digest, str]) -> None:
        try:
            os.makedirs(self._scratch, exist_ok=True)
            for digest, source in files.items():
                self._put_file(source, self.file_path(digest))
            path, stored = self._path("entries", key), with_checksum(entry, entry_subject(key))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_whole(path, stored, self._scratch)
            self._added.append(len(stored))
        except OSError as error:
            self._fault = error

    def fetch(self, file: SavedFile, destination: str) -> bool:
        path = self.file_path(file.sha256)
        try:
            copy_file(path, destination)
            if hash_file(destination) == file.sha256:
                _mark_used(path)
                return True
        except OSError:
            pass
        return False

    def expect(self, keys: Iterable[Key] = (), files: Iterable[SavedFile] = ()) -> None:
        pass

    def show_progress(self) -> None:
        pass

    def abandon(self) -> None:
        pass

    def has_entry(self, key: Key) -> bool:
        return os.path.exists(self._path("entries", key))

    def file_path(self, digest: Digest) -> str:
        return self._path("files", digest)

    def is_writable(self) -> bool:
        with suppress(OSError):
            os.makedirs(self._scratch, exist_ok=True)
        return os.access(self._scratch, os.W_OK)

    def receive(self, digest: Digest, chunks: Iterable[bytes]) -> bool:
        """Store a file as it arrives, if it turns out to have this digest."""
        scratch, path, found = f"{self._scratch}/{unique_name()}", self.file_path(digest), sha256()
        try:
            with open(scratch, "xb") as file:
                for chunk in chunks:
                    found.update(chunk)
                    file.write(chunk)
            if found.hexdigest() != digest:
                return False
            self._added.append(os.path.getsize(scratch))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(scratch, path)
        except OSError as error:
            self._fault = error
            return False
        finally:
            remove(scratch)
        return True

    def finish(self) -> list[str]:
        if self._added:
            try:
                self._account(sum(self._added))
            except OSError as error:
                self._fault = error
        if self._fault is None:
            return []
        return [
            f"can't write to the cache in {self.folder}: {self._fault.strerror}; "
            "building without it (POOLBUILD_CACHE_DIR moves it)"
        ]

    def _path(self, kind: str, name: Key | Digest) -> str:
        return f"{self.store}/{kind}/{name[:1]}/{name}"

    def _put_file(self, source: str, path: str) -> None:
        # Written even if one is there already, which mends a damaged one.
        scratch = f"{self._scratch}/{unique_name()}"
        try:
            copy_file(source, scratch)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(scratch, path)
        except OSError:
            remove(scratch)
            raise
        self._added.append(os.path.getsize(source))

    def _account(self, added: int) -> None:
        """Keep a running total, so that the cache is listed only when it may be too large."""
        path = f"{self.store}/usage"
        with locked(f"{self.store}/lock"):
            usage = read_checksummed(path, _USAGE)
            # A killed build adds files without counting them, so the total is redone every day.
            today = int(time.time() // 86400)
            if usage is None or usage["day"] != today or usage["bytes"] + added > self._size:
                total = self._trim()
            else:
                total = usage["bytes"] + added
            write_whole(path, with_checksum({"bytes": total, "day": today}, _USAGE), self._scratch)

    def _trim(self) -> int:
        files = []
        for folder, _, names in os.walk(self.store):
            for name in names if folder != self.store else ():
                with suppress(FileNotFoundError):
                    status = os.lstat(path := f"{folder}/{name}")
                    if folder != self._scratch and stat.S_ISREG(status.st_mode):
                        files.append((status.st_mtime_ns, status.st_size, path))
                    elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                        remove(path)
        total = sum(size for _, size, _ in files)
        if total > self._size:
            for _, size, path in sorted(files):
                if total <= self._size * _TRIM_TO:
                    break
                remove(path)
                total -= size
        return total


def _mark_used(path: str) -> None:
    with suppress(OSError):
        os.utime(path)
