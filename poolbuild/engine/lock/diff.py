"""Builds a project, and says how the result differs from the lock at a git revision."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import groupby

from poolbuild.engine.cache.entries import recall_error
from poolbuild.engine.cache.local import LocalCache, cache_folder
from poolbuild.engine.inputs.keys import error_key
from poolbuild.engine.lock.comparison import differences
from poolbuild.engine.lock.entries import (
    built_models,
    digests_of,
    entry_of,
    has_digests,
    unbuilt_names,
)
from poolbuild.engine.lock.file import UPDATE_REMEDY, parse_lock, require_sound
from poolbuild.engine.lock.revisions import lock_at
from poolbuild.engine.outputs.last_verdicts import last_verdicts
from poolbuild.engine.outputs.paths import LOCK_FILE
from poolbuild.engine.project_build import built_tree
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.jobs import Json
from poolbuild.project.file_names import to_text
from poolbuild.project.root import Project
from poolbuild.results import BuildResult, Difference, ModelResult


def diff_project(project: Project, session: Session, revision: str) -> BuildResult:
    content, revision = lock_at(project.root, revision), to_text(revision)
    label = f"{revision}:{LOCK_FILE}"
    locked = {} if content is None else parse_lock(content, label)
    found: dict[str, list[Difference]] = {}
    with built_tree(project, Request(), session) as built:
        result, tree, models = built.result, built.tree, built_models(built)
        verdicts = cache(partial(last_verdicts, tree))
        for name, (model, own) in models.items():
            old = locked.get(name)
            if old is not None:
                # Most models are as they were, and that shows without reading their manifests.
                if has_digests(old, digests_of(tree, model, own)):
                    continue
                require_sound(old, label)
            changes = differences(model.name, old, entry_of(tree, model, own))
            found[model.name] = list(_with_remarks(changes, old, own, verdicts()))
    for name in locked.keys() - models.keys() - unbuilt_names(result, locked):
        found[name] = differences(name, locked[name], None)
    missing = f"{revision} has no {LOCK_FILE}, so every model is new; {UPDATE_REMEDY}"
    return result._replace(
        models=tuple(
            each._replace(changes=tuple(map(str, found.get(each.model, ()))))
            for each in result.models
        ),
        warnings=(*result.warnings, *([missing] if content is None else [])),
        differences=tuple(each for name in sorted(found) for each in found[name]),
        revision=revision,
    )


def _with_remarks(
    changes: list[Difference], old: Json | None, result: ModelResult, verdicts: Json
) -> Iterator[Difference]:
    """After each artifact's changes, what is known beyond the two entries, and what isn't."""
    artifacts = {artifact.target: artifact for artifact in result.artifacts}
    local = LocalCache(cache_folder())
    for target, own in groupby(changes, lambda each: each.target):
        yield from own
        if target is None or target not in artifacts:
            continue
        remarks, locked = [], old["artifacts"].get(target) if old else None
        if old and locked and target not in old.get("contents", ()):
            wording = "that lock is too old to hold its ports, so they may have changed"
            remarks.append(Difference("unknown", wording))
        before = recall_error(local, error_key(locked)) if locked else None
        if verdict := verdicts.get(artifacts[target].path):
            remarks.append(_verified(before, verdict["error"], has_passed=verdict["passed"]))
        elif (after := recall_error(local, error_key(artifacts[target].sha256))) is not None:
            remarks.append(_verified(before, after, has_passed=True))
        elif before is not None:
            wording = f"not verified yet; its error was {before:.1e}"
            remarks.append(Difference("error", wording, before=before))
        yield from (each._replace(model=result.model, target=target) for each in remarks)


def _verified(before: float | None, after: float | None, *, has_passed: bool) -> Difference:
    after = after if after is not None and math.isfinite(after) else None
    errors = " -> ".join(f"{error:.1e}" for error in (before, after) if error is not None)
    wording = "verified" if has_passed else "failed verification"
    wording += "" if after is None else f", error {errors}"
    return Difference("error", wording, before=before, after=after)
