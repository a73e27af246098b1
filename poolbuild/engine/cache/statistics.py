"""The file of statistics that weights are rounded by, between the cache and a worker."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from poolbuild.engine.cache import entries
from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.inputs.digests import hash_file
from poolbuild.engine.inputs.keys import statistics_key
from poolbuild.engine.inputs.snapshot import Snapshot
from poolbuild.engine.whole_files import remove, unique_name
from poolbuild.jobs import Key, SavedFile


class StatisticsFiles:
    """Gives a worker a path in `folder`. It reads the file there, or makes it if there is none."""

    def __init__(self, cache: Cache, folder: str, may_recall: Callable[[Key], bool]) -> None:
        self._cache, self._folder, self._may_recall = cache, folder, may_recall
        self._paths: dict[Key, str] = {}
        self._recalled: set[Key] = set()

    def path_for(self, snapshot: Snapshot, target: str) -> Path | None:
        if not snapshot.model.settings.uses_statistics(target):
            return None
        if (key := statistics_key(snapshot)) not in self._paths:
            path = self._paths[key] = f"{self._folder}/{unique_name()}.statistics"
            files = (
                entries.files_named_by(self._cache.get(key) or {}) if self._may_recall(key) else ()
            )
            if files and not files[0].name and entries.restore_files(self._cache, files, path):
                self._recalled.add(key)
        return Path(self._paths[key])

    def store(self) -> None:
        """Keeps those that were made, and removes every file."""
        for key, path in self._paths.items():
            if key not in self._recalled and os.path.exists(path):
                file = SavedFile("", hash_file(path), os.path.getsize(path))
                self._cache.put(key, {"files": [file]}, {file.sha256: path})
            remove(path)
