"""The result of a build that had nothing to do, which holds until a path that it looked at changes.

It spares the next such build from finding the models, reading the ledger and planning.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from operator import attrgetter
from typing import TYPE_CHECKING

from poolbuild.engine.checksums import read_checksummed, with_checksum
from poolbuild.engine.inputs import tools
from poolbuild.project.root import BOOKKEEPING, Project
from poolbuild.results import Artifact, BuildResult, ModelResult, Status

if TYPE_CHECKING:
    from poolbuild.engine.project_build import Built

_signature = attrgetter("st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


def recall(project: Project) -> BuildResult | None:
    path = _path(project)
    record = read_checksummed(path, _subject(project)) if os.path.exists(path) else None
    if not record or any(map(os.path.exists, record["absent"])):
        return None
    with suppress(OSError):
        if _joint_signature(map(os.stat, record["present"])) == record["signatures"]:
            models = tuple(_model(*fields) for fields in record["models"])
            return BuildResult(models, warnings=tuple(record["warnings"]))
    return None


def keep(built: Built, started_ns: int) -> None:
    """Only if no path can have changed since the build looked at it. Needs the tree's lock."""
    from poolbuild.engine.inputs.digests import is_settled, signature_at
    from poolbuild.engine.whole_files import remove, write_whole

    tree, result, digests = built.tree, built.result, built.tree.ledger.digests
    with suppress(OSError):
        if not (_was_idle(built) and digests.remembers_every_output):
            remove(_path(tree.project))
            return
        walked = (path for folder in built.folders for path in (folder.path, *folder.links))
        code = list(tools.modules_in(tools.PACKAGE))
        seen = sorted({*walked, *digests.paths_seen(), *code, *map(os.path.dirname, code)})
        statuses = {path: os.stat(path) for path in seen if os.path.exists(path)}
        if not all(is_settled(status, started_ns) for status in statuses.values()) or any(
            signature_at(path) != then for path, then in digests.sources_seen.items()
        ):
            remove(_path(tree.project))
            return
        statuses[tree.ledger.path] = os.stat(tree.ledger.path)
        record = {
            "present": list(statuses),
            "signatures": _joint_signature(statuses.values()),
            "absent": [tree.scratch, tree.ledger.journal, *(x for x in seen if x not in statuses)],
            "models": [
                (x.model, x.status, x.reason, x.source, x.warnings, x.artifacts)
                for x in result.models
            ],
            "warnings": result.warnings,
        }
        os.makedirs(tree.scratch)
        try:
            stored = with_checksum(record, _subject(tree.project))
            write_whole(_path(tree.project), stored, tree.scratch)
        finally:
            remove(tree.scratch)


def _joint_signature(statuses: Iterable[os.stat_result]) -> int:
    """Unlike that of text, the hash of integers is the same in every process."""
    return hash(tuple(map(_signature, statuses)))


def _was_idle(built: Built) -> bool:
    """Never with exports, samples or assets, which look at more paths than a build notes."""
    project, result = built.tree.project, built.result
    has_globs = any("samples" in table or "assets" in table for table in project.every_table)
    is_fresh = all(model.status in ("fresh", "skipped") for model in result.models)
    if not is_fresh or result.removed or project.exports or has_globs:
        return False
    return tools.tools_digest() == tools.read_tools_digest()


def _path(project: Project) -> str:
    return f"{project.output}/{BOOKKEEPING}/idle"


def _subject(project: Project) -> str:
    """Under other settings or tools, the record reads as absent."""
    variables = sorted(each for each in os.environ.items() if each[0].startswith("POOLBUILD_"))
    about = ascii((project, variables, tools.PACKAGE, tools.distributions(), sys.version))
    return f"idle 1 {sha256(about.encode()).hexdigest()}"


def _model(
    name: str,
    status: Status,
    reason: str,
    source: str,
    warnings: list[str],
    artifacts: list[list[str]],
) -> ModelResult:
    made = tuple(map(Artifact._make, artifacts))
    return ModelResult(name, status, reason, tuple(warnings), source=source, artifacts=made)
