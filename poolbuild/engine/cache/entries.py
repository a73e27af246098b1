"""The compiler's results as cache entries, and back.

An entry may come from a shared cache, so one of the wrong shape is a miss like any other damage.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from types import UnionType
from typing import Any

from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.whole_files import copy_file, is_plain_relative, remove
from poolbuild.jobs import Description, Digest, Json, Key, Made, Ranges, SavedFile
from poolbuild.project.file_names import to_path, to_text

# A list of one stands for a list of any length, and the key `str` for any key.
_TENSORS = [{"name": str, "shape": list | tuple, "dtype": str}]
_DESCRIPTION = {
    "sections": {
        "inputs": _TENSORS,
        "outputs": _TENSORS,
        "layers": [{"name": str}],
        "pools": [{"name": str}],
    },
    "pool_digests": [str],
    "warnings": [str],
}
_FILES = {"files": [(str, str, int)]}
_PORTS = [{"name": str, "shape": [int | str], "dtype": str}]
_MADE = {
    "inputs": {str: str},
    "outputs": {str: str},
    "lowering": [[str]],
    "warnings": [str],
    "precision": str,
    "contents": {
        "ports": {"inputs": _PORTS, "outputs": _PORTS},
        "ops": {str: int},
        "fp32_layers": [str],
        "weights": {"by_type": {str: int}, "largest": {str: int}},
    },
}
_CALIBRATION = {"ranges": [(str, float, float)]}


def store_description(cache: Cache, key: Key, description: Description) -> None:
    cache.put(key, description._asdict(), {})


def recall_description(cache: Cache, key: Key) -> Description | None:
    entry = cache.get(key)
    if entry is None or not _has_shape(entry, _DESCRIPTION):
        return None
    sections, digests = entry["sections"], tuple(entry["pool_digests"])
    if len(sections) != len(_DESCRIPTION["sections"]) or len(digests) != len(sections["pools"]):
        return None
    return Description(sections, digests, tuple(entry["warnings"]))


def store_artifact(cache: Cache, key: Key, made: Made, path: str) -> None:
    cache.put(key, made._asdict(), _paths_by_digest(made.files, path))


def recall_artifact(cache: Cache, key: Key) -> Made | None:
    entry = cache.get(key) or {}
    if not (_has_shape(entry, _MADE) and (files := files_named_by(entry))):
        return None
    return Made(files, *(entry[field] for field in Made._fields[1:]))


def store_export(cache: Cache, key: Key, files: Sequence[SavedFile], folder: str) -> None:
    listed = [file._replace(name=to_text(file.name)) for file in files]
    cache.put(key, {"files": listed}, _paths_by_digest(files, folder))


def recall_export(cache: Cache, key: Key) -> tuple[SavedFile, ...]:
    listed = files_named_by(cache.get(key) or {})
    return tuple(file._replace(name=to_path(file.name)) for file in listed)


def store_ranges(cache: Cache, key: Key, ranges: Ranges) -> None:
    cache.put(key, {"ranges": ranges}, {})


def recall_ranges(cache: Cache, key: Key) -> Ranges | None:
    entry = cache.get(key)
    if entry is None or not _has_shape(entry, _CALIBRATION):
        return None
    return tuple(map(tuple, entry["ranges"]))


def store_error(cache: Cache, key: Key, error: float | None) -> None:
    cache.put(key, {"error": error}, {})


def recall_error(cache: Cache, key: Key) -> float | None:
    error = (cache.get(key) or {}).get("error")
    return error if isinstance(error, float) else None


def _paths_by_digest(files: Sequence[SavedFile], artifact: str) -> dict[Digest, str]:
    return {file.sha256: _within(artifact, file) for file in files}


def files_named_by(entry: Json) -> tuple[SavedFile, ...]:
    """Empty unless it is the entry of an artifact or an export, and its list is sound."""
    files = tuple(SavedFile(*file) for file in entry["files"]) if _has_shape(entry, _FILES) else ()
    return files if stay_inside(files) else ()


def stay_inside(files: Sequence[SavedFile]) -> bool:
    """Whoever can write to a shared cache must not be able to write outside the artifact."""
    names = [file.name for file in files]
    are_plain = names == [""] or all(
        is_plain_relative(name) and name.isprintable() for name in names
    )
    are_digests = all(re.fullmatch("[0-9a-f]{64}", file.sha256) for file in files)
    return are_plain and are_digests and len(set(names)) == len(names)


def restore_files(cache: Cache, files: Sequence[SavedFile], path: str) -> bool:
    try:
        if all(cache.fetch(file, _prepared(path, file)) for file in files):
            return True
    except OSError:
        pass
    remove(path)
    return False


def _has_shape(value: Any, shape: Any) -> bool:
    if isinstance(shape, type | UnionType):
        return isinstance(value, shape)
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return False
        shapes = dict.fromkeys(value, shape[str]) if str in shape else shape
        return all(_has_shape(value.get(key), each) for key, each in shapes.items())
    if not isinstance(value, list | tuple):
        return False
    items = shape * len(value) if isinstance(shape, list) else shape
    return len(value) == len(items) and all(map(_has_shape, value, items))


def copy_artifact(made: Made, source: str, destination: str) -> None:
    for file in made.files:
        copy_file(_within(source, file), _prepared(destination, file))


def _within(artifact: str, file: SavedFile) -> str:
    return f"{artifact}/{file.name}" if file.name else artifact


def _prepared(artifact: str, file: SavedFile) -> str:
    path = _within(artifact, file)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path
