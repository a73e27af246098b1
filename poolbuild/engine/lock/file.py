"""Reads and writes the lock, which is committed beside the sources."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from poolbuild.encoding.text import decode_text
from poolbuild.engine.lock.comparison import differences
from poolbuild.engine.lock.entries import with_composed_keys
from poolbuild.engine.outputs.manifest import render
from poolbuild.engine.outputs.paths import LOCK_FILE
from poolbuild.engine.whole_files import write_whole
from poolbuild.errors import UsageError
from poolbuild.jobs import Json

_VERSION = 1
UPDATE_REMEDY = "run `poolbuild check --update` and commit the lock"


def write_lock(path: str, entries: Json) -> bool:
    """False if it says the same already, whatever its line endings, and was left as it is."""
    text = render({"version": _VERSION, "models": dict(sorted(entries.items()))})
    if os.path.exists(path) and decode_text(_read(path), "replace") == text:
        return False
    write_whole(path, text.encode())
    return True


def read_lock(path: str) -> Json:
    """Its entries, by model."""
    entries = parse_lock(_read(path), LOCK_FILE)
    for entry in entries.values():
        require_sound(entry, LOCK_FILE)
    return entries


def parse_lock(content: bytes, label: str) -> Json:
    """Its entries, by model. They are not looked into."""
    with _as_damage(label):
        document = json.loads(decode_text(content, "replace"))
        if document["version"] > _VERSION:
            raise UsageError("written by a newer poolbuild", "upgrade poolbuild", file=label)
        return {
            name: entry | {"sources": with_composed_keys(entry["sources"])}
            for name, entry in with_composed_keys(document["models"]).items()
        }


def require_sound(entry: Json, label: str) -> None:
    """Comparing an entry with others reads all of it, and so checks its shape."""
    with _as_damage(label):
        blank = {
            "sources": {},
            "settings": {},
            "pools": [],
            "artifacts": dict.fromkeys(entry["artifacts"], ""),
            "bytes": dict.fromkeys(entry["artifacts"], 0),
            "contents": {target: {} for target in entry["artifacts"]},
            **({"export": {"run": [], "needs": {}}} if "export" in entry else {}),
        }
        alike = blank | {"contents": entry.get("contents", {})}
        for old, new in ((entry, blank), (blank, alike), (entry | {"pools": []}, alike)):
            for each in differences("", old, new):
                each.worded()


def locked_sizes(root: str) -> dict[str, dict[str, int]]:
    """Bytes by model and target. Empty without a sound lock, and older locks have no sizes."""
    try:
        models = read_lock(os.path.join(root, LOCK_FILE))
    except (OSError, UsageError):
        return {}
    return {name: entry["bytes"] for name, entry in models.items() if "bytes" in entry}


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


@contextmanager
def _as_damage(label: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause, line = "damaged, or left with a merge conflict", getattr(error, "lineno", None)
        raise UsageError(cause, UPDATE_REMEDY, file=label, line=line) from None
