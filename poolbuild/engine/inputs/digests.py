"""Digests of files and folders, remembered for as long as their metadata proves them current."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any

from poolbuild.jobs import Digest, Json, SavedFile
from poolbuild.project.file_names import to_path, to_text

# Timestamps may tick as slowly as every 2 s, and a second edit within one tick leaves them as they
# were. So nothing is remembered about a file younger than that.
SETTLING_NS = 2_000_000_000
# Stands for the digest of something that no build writes: a link, a device, an empty folder.
NOT_AN_ARTIFACT = Digest("-")
_LONG_READ_BYTES = 1 << 24


def signature(status: os.stat_result) -> str:
    """Changes with every edit. The ctime catches one that puts the mtime back."""
    return (
        f"{status.st_dev}:{status.st_ino}:{status.st_size}:"
        f"{status.st_mtime_ns}:{status.st_ctime_ns}"
    )


def signature_at(path: str) -> str:
    """Empty if there is no such file."""
    try:
        return signature(os.stat(path))
    except OSError:
        return ""


def hash_bytes(data: bytes) -> Digest:
    return Digest(sha256(data).hexdigest())


def hash_file(path: str) -> Digest:
    # Read rather than mapped: a file cut short under a mapping would kill the process.
    digest = sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return Digest(digest.hexdigest())


def artifact_digest(files: Iterable[SavedFile]) -> Digest:
    """A file's own digest, or for a folder, that of the list that sha256sum prints for it."""
    ordered = sorted(files)
    if len(ordered) == 1 and not ordered[0].name:
        return Digest(ordered[0].sha256)
    lines = "".join(f"{file.sha256}  {file.name}\n" for file in ordered)
    return hash_bytes(os.fsencode(lines))


class Digests:
    """Remembers facts about files between builds, so that unchanged ones aren't read again."""

    def __init__(self, remembered: Json | None = None) -> None:
        self._remembered = remembered or {}
        self._used: set[str] = set()
        self.has_news = False
        self.remembers_every_output = True
        # Each source that was asked for, with its signature then. Watching starts from these.
        self.sources_seen: dict[str, str] = {}
        # Called before the first large file is hashed, so that other work can start beside that.
        self.on_long_read: Callable[[], None] | None = None

    def to_json(self, *, only_used: bool) -> Json:
        entries = self._remembered.items()
        return {path: entry for path, entry in entries if path in self._used or not only_used}

    def paths_seen(self) -> Iterator[str]:
        """Of every source, and of every part of an output that is remembered."""
        yield from self.sources_seen
        for path in self._used.difference(self.sources_seen):
            parts = self._remembered.get(path, {}).get("parts", ())
            yield from (path + to_path(part) for part in parts)

    def stat_source(self, path: str) -> os.stat_result:
        self.sources_seen[path] = ""
        status = os.stat(path)
        self.sources_seen[path] = signature(status)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        return status

    def fact(
        self, path: str, status: os.stat_result, name: str, learn: Callable[[str], Any]
    ) -> Any:
        """Something that follows from a file's content alone, and that JSON can hold."""
        current, entry = signature(status), self._remembered.get(path)
        self._used.add(path)
        if entry is None or entry["stat"] != current:
            entry = {"stat": current}
        if name not in entry:
            if name == "sha256" and status.st_size >= _LONG_READ_BYTES and self.on_long_read:
                announce, self.on_long_read = self.on_long_read, None
                announce()
                return self.fact(path, status, name, learn)
            now = time.time_ns()
            entry = {**entry, name: learn(path)}
            if is_settled(status, now):
                self._remember(path, entry)
        return entry[name]

    def output(self, path: str) -> Digest | None:
        """The digest of the file or folder that is there now. None if nothing is."""
        entry = self._remembered.get(path)
        self._used.add(path)
        try:
            # A folder's own timestamps show when it gains or loses an entry, so none is listed.
            if entry and entry["stat"] == _joint(
                os.lstat(path + to_path(x)) for x in entry["parts"]
            ):
                return Digest(entry["sha256"])
        except (OSError, KeyError):
            pass
        try:
            return self._hash_output(path)
        except OSError:
            return NOT_AN_ARTIFACT if os.path.lexists(path) else None

    def _hash_output(self, path: str) -> Digest:
        parts, statuses, files, now = [""], [], [], time.time_ns()
        for part in parts:
            status = os.lstat(path + part)
            statuses.append(status)
            if stat.S_ISREG(status.st_mode):
                files.append(SavedFile(part[1:], hash_file(path + part), status.st_size))
            elif stat.S_ISDIR(status.st_mode) and (names := os.listdir(path + part)):
                parts.extend(f"{part}/{name}" for name in names)
            else:
                return NOT_AN_ARTIFACT
        digest = artifact_digest(files)
        if all(is_settled(status, now) for status in statuses):
            # As text, since the next build may run in another locale.
            names = list(map(to_text, parts))
            self._remember(path, {"stat": _joint(statuses), "parts": names, "sha256": digest})
        else:
            self.remembers_every_output = False
        return digest

    def _remember(self, path: str, entry: Json) -> None:
        self._remembered[path] = entry
        self.has_news = True


def _joint(statuses: Iterable[os.stat_result]) -> str:
    return " ".join(map(signature, statuses))


def is_settled(status: os.stat_result, now: int) -> bool:
    return now - status.st_ctime_ns >= SETTLING_NS and abs(now - status.st_mtime_ns) >= SETTLING_NS
