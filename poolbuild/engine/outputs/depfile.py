"""Dependency files, in the subset of Make's syntax that Ninja and Xcode read too."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from poolbuild.engine.files import write_whole
from poolbuild.errors import UsageError


def write_depfile(path: str, target: str, sources: Sequence[str]) -> None:
    names = [_escape(source) for source in sources]
    # An empty rule for each file but the first keeps make going when one is no longer there.
    lines = [f"{_escape(target)}: {' '.join(names)}", *(f"{name}:" for name in names[1:])]
    path = os.path.abspath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_whole(path, os.fsencode("\n".join(lines) + "\n"))


def _escape(path: str) -> str:
    # A model names its own external data, and make would run what follows a `;` or a newline.
    if re.search(r"[\x00-\x1f;]", path):
        raise UsageError(f"a depfile can't name {path!r}", "rename the file")
    return re.sub(r"([ #:])", r"\\\1", path).replace("$", "$$")
