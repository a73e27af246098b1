"""What the engine asks of a cache, whether or not there is a remote one behind it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Protocol

from poolbuild.jobs import Digest, Json, Key, SavedFile


class Cache(Protocol):
    """Safe to call from several threads. No method raises on a fault of the cache's own."""

    def get(self, key: Key) -> Json | None: ...

    def put(self, key: Key, entry: Json, files: Mapping[Digest, str]) -> None:
        """Store an entry, after the files that it names: their paths, by digest."""

    def fetch(self, file: SavedFile, destination: str) -> bool:
        """Write the file with this digest, and say whether it was there and whole."""

    def expect(self, keys: Iterable[Key] = (), files: Iterable[SavedFile] = ()) -> None:
        """A hint that these will soon be asked for."""

    def show_progress(self) -> None:
        """Tell the observer how transfers are going."""

    def abandon(self) -> None:
        """Stop all transfers, as the build is being interrupted."""

    def finish(self) -> list[str]:
        """End a build, and return its warnings."""
