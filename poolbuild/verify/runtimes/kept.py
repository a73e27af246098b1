"""Keeping files loaded from one run to the next, as an app does. Nothing outlives its job."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

_Rest = ParamSpec("_Rest")
_Loaded = TypeVar("_Loaded")

# The files that are loaded at once take up no more than this, unless there is only one.
_MOST_BYTES = 1 << 30
_MOST_FILES = 32

_job: object = None
# Each with its file's size, the latest to be used last.
_loaded: dict[object, tuple[Any, int]] = {}
# The calls in a row that are under way. They are here, as they too end with their job.
open_streams: dict[object, Any] = {}


def keep_for(job: object) -> None:
    """What was loaded for another job is dropped. With None, nothing is kept."""
    global _job
    if job != _job:
        _loaded.clear()
        open_streams.clear()
    _job = job


def kept(
    load: Callable[Concatenate[Path, _Rest], _Loaded],
) -> Callable[Concatenate[Path, _Rest], _Loaded]:
    @functools.wraps(load)
    def loaded(path: Path, /, *arguments: _Rest.args, **named: _Rest.kwargs) -> _Loaded:
        if _job is None:
            return load(path, *arguments, **named)
        key = load, path, arguments, tuple(named.items())
        if not (entry := _loaded.pop(key, None)):
            _make_room(size := _size_of(path))
            entry = load(path, *arguments, **named), size
        _loaded[key] = entry
        result: _Loaded = entry[0]
        return result

    return loaded


def _make_room(size: int) -> None:
    while _loaded and (
        len(_loaded) == _MOST_FILES or size + sum(x for _, x in _loaded.values()) > _MOST_BYTES
    ):
        del _loaded[next(iter(_loaded))]


def _size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")))
