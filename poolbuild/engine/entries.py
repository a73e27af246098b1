"""The compiler's results as cache entries, and back."""

from __future__ import annotations

import os
import re

from poolbuild.engine.cache import Cache
from poolbuild.engine.files import copy_file, is_plain_relative, remove
from poolbuild.jobs import Description, Made, SavedFile


def store_description(cache: Cache, key: str, description: Description) -> None:
    cache.put(key, description._asdict(), {})


def recall_description(cache: Cache, key: str) -> Description | None:
    entry = cache.get(key)
    if entry is None:
        return None
    return Description(entry["sections"], tuple(entry["pool_digests"]), tuple(entry["warnings"]))


def store_artifact(cache: Cache, key: str, made: Made, path: str) -> None:
    cache.put(key, made._asdict(), {file.sha256: _within(path, file) for file in made.files})


def recall_artifact(cache: Cache, key: str) -> Made | None:
    entry = cache.get(key)
    if entry is None:
        return None
    files = tuple(SavedFile(*file) for file in entry["files"])
    # Whoever can write to a shared cache must not be able to write outside the artifact.
    for file in files:
        if not (
            is_plain_relative(file.name or "itself") and re.fullmatch("[0-9a-f]{64}", file.sha256)
        ):
            return None
    return Made(**{**entry, "files": files})


def restore_artifact(cache: Cache, made: Made, path: str) -> bool:
    for file in made.files:
        if not cache.fetch(file.sha256, _prepared(path, file)):
            remove(path)
            return False
    return True


def copy_artifact(made: Made, source: str, destination: str) -> None:
    for file in made.files:
        copy_file(_within(source, file), _prepared(destination, file))


def _within(artifact: str, file: SavedFile) -> str:
    return f"{artifact}/{file.name}" if file.name else artifact


def _prepared(artifact: str, file: SavedFile) -> str:
    path = _within(artifact, file)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path
