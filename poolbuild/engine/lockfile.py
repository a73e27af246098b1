"""poolbuild.lock: what the build is expected to make, committed beside the sources."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator

from poolbuild.encoding.text import decode_text
from poolbuild.engine.differences import file_changes, pool_changes, setting_changes
from poolbuild.engine.files import write_whole
from poolbuild.engine.manifest import MANIFEST_SUFFIX, read_manifest, render
from poolbuild.engine.request import Request
from poolbuild.engine.run import built_tree
from poolbuild.engine.session import Session
from poolbuild.engine.tree import Tree
from poolbuild.errors import ModelError, PoolbuildError, UsageError
from poolbuild.jobs import Json
from poolbuild.project.model import output_stem
from poolbuild.project.root import Project
from poolbuild.results import BuildResult, ModelResult

LOCK_FILE = "poolbuild.lock"
_VERSION = 1
_UPDATE = "run `poolbuild check --update` and commit the lock"


def check_project(
    project: Project, session: Session, *, update: bool, rebuild: bool
) -> BuildResult:
    path = os.path.join(project.root, LOCK_FILE)
    if not (update or os.path.exists(path)):
        return BuildResult(error=str(PoolbuildError(f"there is no {LOCK_FILE}", _UPDATE)))
    locked = {} if update else _read_lock(path)
    with built_tree(project, Request(force=rebuild), session) as (result, tree):
        built = {
            model.model: _entry(
                tree, output_stem(model.model, project.table_for(model.model)), model
            )
            for model in result.models
            if model.status not in ("failed", "skipped")
        }
    if not update:
        return _compare(result, locked, built)
    if not result.ok:
        return result._replace(error=f"{LOCK_FILE} was not updated, as a model failed")
    text = render({"version": _VERSION, "models": built})
    if not os.path.exists(path) or _read_text(path) != text:
        write_whole(path, text.encode())
    return result


def _entry(tree: Tree, stem: str, result: ModelResult) -> Json:
    """Only what the settings ask for: not what a flag added to this tree, nor any version."""
    manifest = read_manifest(tree.path(stem + MANIFEST_SUFFIX))
    if manifest is None:
        raise PoolbuildError(
            f"the manifest of {result.model} changed during the check", "run again"
        )
    return {
        "sources": {file["path"]: file["sha256"] for file in manifest["source"]["files"]},
        "settings": manifest["settings"],
        "pools": [
            {field: value for field, value in pool.items() if field != "lowering"}
            for pool in manifest["pools"]
        ],
        "artifacts": {artifact.target: artifact.sha256 for artifact in sorted(result.artifacts)},
    }


def _compare(result: BuildResult, locked: Json, built: Json) -> BuildResult:
    models = {model.model: model for model in result.models}
    for name in {*locked, *built}:
        model = models.get(name) or ModelResult(name, "failed", "its source is gone")
        if model.error:
            continue
        if changes := tuple(_differences(locked.get(name), built.get(name))):
            cause = "\n".join([f"{name} differs from {LOCK_FILE}", *changes])
            error = ModelError(cause, f"if that is intended, {_UPDATE}")
            models[name] = model._replace(changes=changes).failing(error)
    return result._replace(models=tuple(models[name] for name in sorted(models)))


def _differences(old: Json | None, new: Json | None) -> Iterator[str]:
    if old is None or new is None:
        yield "it is not in the lock" if new else "it is in the lock, but is no longer a model"
        return
    yield from file_changes(old["sources"], new["sources"])
    yield from setting_changes(old["settings"], new["settings"])
    yield from pool_changes(old["pools"], new["pools"])
    for target in sorted({*old["artifacts"], *new["artifacts"]}):
        before, after = (side["artifacts"].get(target) for side in (old, new))
        if before != after:
            yield f"{target}: sha256 {str(before or 'none')[:12]} -> {(after or 'none')[:12]}"


def _read_text(path: str) -> str:
    with open(path, "rb") as file:
        return decode_text(file.read(), "replace")


def _read_lock(path: str) -> Json:
    try:
        document = json.loads(_read_text(path))
        if document["version"] > _VERSION:
            raise UsageError("written by a newer poolbuild", "upgrade poolbuild", file=LOCK_FILE)
        models: Json = document["models"]
        # Comparing an entry with itself reads all of it, and so checks its shape.
        for entry in models.values():
            list(_differences(entry, entry))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(
            "damaged, or left with a merge conflict",
            _UPDATE,
            file=LOCK_FILE,
            line=getattr(error, "lineno", None),
        ) from None
    return models
