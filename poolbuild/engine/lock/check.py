"""Builds a project, and compares the result with its lock or writes the lock."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from operator import itemgetter

from poolbuild.engine.lock.comparison import differences
from poolbuild.engine.lock.entries import built_models, entry_of, unbuilt_names
from poolbuild.engine.lock.file import UPDATE_REMEDY, read_lock, write_lock
from poolbuild.engine.outputs.paths import LOCK_FILE
from poolbuild.engine.project_build import built_tree
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.errors import ModelError, PoolbuildError
from poolbuild.jobs import Json
from poolbuild.project.root import BOOKKEEPING, Project
from poolbuild.results import BuildResult, Difference, ModelResult
from poolbuild.targets import accelerator_of

_UNREPEATED = "its exporter doesn't repeat its bytes: the same command and needs gave another file"
_UNREPEATED_REMEDY = (
    "seed the exporter, and list all that it reads in needs, with the file that pins its "
    "libraries; or share one result through a remote cache"
)
_EXPORTED = f"/{BOOKKEEPING}/exports/"


def check_project(
    project: Project, session: Session, *, update: bool, rebuild: bool
) -> BuildResult:
    path = os.path.join(project.root, LOCK_FILE)
    if not (update or os.path.exists(path)):
        return BuildResult(error=str(PoolbuildError(f"there is no {LOCK_FILE}", UPDATE_REMEDY)))
    locked = {} if update else read_lock(path)
    with built_tree(project, Request(force=rebuild), session) as built:
        result, models = built.result, built_models(built)
        entries = {name: entry_of(built.tree, *pair) for name, pair in models.items()}
    if update and not result.ok:
        return result._replace(error=f"{LOCK_FILE} was not updated, as a model failed")
    if update:
        return result._replace(wrote_lock=write_lock(path, entries))
    results, every = {each.model: each for each in result.models}, []
    for name in sorted({*locked, *entries} - unbuilt_names(result, locked)):
        own_name = models[name][0].name if name in models else name
        old, new = locked.get(name), entries.get(name)
        if found := differences(own_name, old, new):
            own = results.get(own_name) or ModelResult(name, "failed", "its source is gone")
            results[own_name] = _failed(own, found, old, new)
            every += found
    return result._replace(
        models=tuple(results[name] for name in sorted(results)), differences=tuple(every)
    )


def _failed(
    model: ModelResult, found: list[Difference], old: Json | None, new: Json | None
) -> ModelResult:
    changes = tuple(_lines(found))
    lines = [f"{model.model} differs from {LOCK_FILE}", *changes]
    remedy = f"if that is intended, {UPDATE_REMEDY}"
    if old and new and _has_another_export_result(old, new):
        lines.insert(1, _UNREPEATED)
        remedy = _UNREPEATED_REMEDY
    elif old and new and _has_same_inputs(old, new):
        lines.insert(1, "poolbuild's output changed, and not your sources or settings")
        remedy = f"after an upgrade, run `poolbuild verify`; then {UPDATE_REMEDY}"
    return model._replace(changes=changes).failing(ModelError("\n".join(lines), remedy))


def _lines(found: Iterable[Difference]) -> list[str]:
    """An error is cut to fit a screen, so each effect gets one line before any gets a second."""
    alike: dict[str, list[Difference]] = {}
    for each in sorted(found, key=lambda x: (not x.breaks_app, x.kind == "ops")):
        text = each.worded() + each.mark
        if each.kind == "size":
            was, now = (str(x["sha256"])[:12] if x else "none" for x in (each.before, each.after))
            text = f"sha256 {was} -> {now}; {text}"
        alike.setdefault(text, []).append(each)
    turns, lines = Counter[object](), []
    for text, (first, *others) in alike.items():
        is_placement = first.kind == "accelerator"
        effect = (first.kind, first.breaks_app, is_placement and accelerator_of(str(first.target)))
        turns[effect] += 1
        targets = ", ".join(each.target for each in (first, *others) if each.target)
        lines.append((turns[effect] > 1, f"{targets}: {text}" if targets else text))
    return [line for _, line in sorted(lines, key=itemgetter(0))]


def _has_another_export_result(old: Json, new: Json) -> bool:
    def result(entry: Json) -> Json:
        files = _files_read(entry)
        return {path.partition(_EXPORTED)[2]: files[path] for path in files if _EXPORTED in path}

    return "export" in old and old["export"] == new.get("export") and result(old) != result(new)


def _has_same_inputs(old: Json, new: Json) -> bool:
    """Whether all that the user gives is as it was: the files, the settings and the targets."""
    is_same = all(old.get(part) == new.get(part) for part in ("export", "settings"))
    has_same_files = _files_read(old) == _files_read(new)
    return is_same and has_same_files and old["artifacts"].keys() == new["artifacts"].keys()


def _files_read(entry: Json) -> Json:
    assets = {str(each.get("source")): each.get("sha256") for each in entry.get("assets", ())}
    return {**entry["sources"], **assets}
