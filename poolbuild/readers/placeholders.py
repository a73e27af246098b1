"""Recognises what a checkout or a download leaves in place of a file's content."""

from __future__ import annotations

import re
from typing import NamedTuple

# Each function here is given this much of the start of a file.
HEAD_BYTES = 256


class Pointer(NamedTuple):
    """What kind of pointer a file is, and the command that fetches its content."""

    what: str
    command: str


_POINTERS = {
    b"version https://git-lfs": Pointer("a Git LFS pointer", "git lfs pull"),
    b"/annex/objects/": Pointer("a git-annex pointer", "git annex get"),
}


def pointer(head: bytes) -> Pointer | None:
    return next((each for opening, each in _POINTERS.items() if head.startswith(opening)), None)


def is_web_page(head: bytes) -> bool:
    return bool(re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)\b", head))
