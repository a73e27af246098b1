"""Asks git for the lock as it was at a revision."""

from __future__ import annotations

import os
import subprocess

from poolbuild.engine.outputs.paths import LOCK_FILE
from poolbuild.errors import UsageError
from poolbuild.project.file_names import to_text


def lock_at(root: str, revision: str) -> bytes | None:
    """None if that revision has no lock in this project's folder."""
    if not revision or not to_text(revision).isprintable():
        raise _unknown(revision)
    # On standard input, no revision can be taken for an option.
    questions = os.fsencode(f"{revision}^{{commit}}\n{revision}:./{LOCK_FILE}\n")
    try:
        git = subprocess.run(
            ["git", "cat-file", "--batch"], input=questions, capture_output=True, cwd=root
        )
    except FileNotFoundError:
        cause = "diff reads the lock from git, which is not on PATH"
        raise UsageError(cause, "install git, or run `poolbuild check`") from None
    if git.returncode:
        cause = git.stderr.decode(errors="replace").strip().partition("\n")[0]
        remedy = "diff needs a git checkout; `poolbuild check` compares with the lock on disk"
        raise UsageError(f"git can't read {to_text(revision)!r}: {cause}", remedy)
    commit, rest = _first_object(git.stdout)
    if commit is None:
        raise _unknown(revision)
    return _first_object(rest)[0]


def _first_object(answers: bytes) -> tuple[bytes | None, bytes]:
    """Its content and the answers after it. A header ends in a size, or else in "missing"."""
    header, _, rest = answers.partition(b"\n")
    size = header.rpartition(b" ")[2]
    return (rest[: int(size)], rest[int(size) + 1 :]) if size.isdigit() else (None, rest)


def _unknown(revision: str) -> UsageError:
    return UsageError(
        f"git has no commit {to_text(revision)!r}",
        "name a branch, a tag or a commit; in a shallow clone, fetch it first",
    )
