"""Deals with what lies in an output's place and isn't poolbuild's. None of it is ever deleted."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from poolbuild.engine.inputs.digests import artifact_digest, hash_file
from poolbuild.jobs import Digest, SavedFile
from poolbuild.project.root import BOOKKEEPING

_SET_ASIDE = f"{BOOKKEEPING}/set-aside"
# What file browsers leave in any folder that they show.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
# Begins the file in which a Mac keeps another's attributes, on a disk that can't hold them.
_APPLE_DOUBLE = "._"


def is_litter(path: str) -> bool:
    folder, name = os.path.split(path)
    subject = name.removeprefix(_APPLE_DOUBLE)
    is_attributes = subject != name and os.path.lexists(os.path.join(folder, subject))
    return (is_attributes or subject in _LITTER) and os.path.isfile(path)


def leaves(path: str) -> Iterator[str]:
    """Each file, link and empty folder at or under the path, less litter. No link is followed."""
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    inside = [f"{path}/{name}" for name in os.listdir(path)] if is_folder else []
    if inside := [each for each in inside if not is_litter(each)]:
        for each in inside:
            yield from leaves(each)
    else:
        yield path


def digest_without_litter(package: str) -> Digest | None:
    """None unless it is a folder of plain files that can all be read."""
    try:
        paths = list(leaves(package))
        if paths == [package] or any(os.path.islink(p) or not os.path.isfile(p) for p in paths):
            return None
        return artifact_digest(SavedFile(p[len(package) + 1 :], hash_file(p), 0) for p in paths)
    except OSError:
        return None


def set_aside(folder: str, name: str) -> str:
    """Move something out of the way, and return its new place. Both names are within `folder`."""
    os.makedirs(os.path.join(folder, _SET_ASIDE), exist_ok=True)
    # Each gets a numbered folder of its own, so that none can land on another.
    for number in count(len(os.listdir(os.path.join(folder, _SET_ASIDE))) + 1):
        with suppress(FileExistsError):
            os.mkdir(os.path.join(folder, f"{_SET_ASIDE}/{number}"))
            break
    place = f"{_SET_ASIDE}/{number}/{name}"
    os.makedirs(os.path.dirname(os.path.join(folder, place)), exist_ok=True)
    os.rename(os.path.join(folder, name), os.path.join(folder, place))
    return place
