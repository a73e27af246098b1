"""poolbuild.lock: what the build is expected to make, committed beside the sources."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator

from poolbuild import file_roles
from poolbuild.encoding.text import decode_text
from poolbuild.engine.differences import export_changes, file_changes, pool_changes, setting_changes
from poolbuild.engine.outputs.manifest import read_manifest, render
from poolbuild.engine.outputs.paths import LOCK_FILE, MANIFEST_SUFFIX
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.whole_files import write_whole
from poolbuild.errors import ModelError, PoolbuildError, UsageError
from poolbuild.jobs import Json
from poolbuild.project.model import Model
from poolbuild.project.root import BOOKKEEPING
from poolbuild.project.settings import ModelSettings
from poolbuild.results import BuildResult, ModelResult

_VERSION = 1
UPDATE_REMEDY = "run `poolbuild check --update` and commit the lock"
_UNREPEATED = "its exporter doesn't repeat its bytes: the same command and needs gave another file"
_UNREPEATED_REMEDY = (
    "seed the exporter, and list all that it reads in needs, with the file that pins its "
    "libraries; or share one result through a remote cache"
)


def write_lock(path: str, entries: Json) -> None:
    """A lock that says the same already is left as it is, whatever its line endings."""
    text = render({"version": _VERSION, "models": entries})
    if not os.path.exists(path) or _read_text(path) != text:
        write_whole(path, text.encode())


def lock_entry(tree: Tree, model: Model, result: ModelResult) -> Json:
    """Only what the settings ask for: not what a flag added to this tree, nor any version."""
    manifest = read_manifest(tree.path(model.stem + MANIFEST_SUFFIX))
    if manifest is None:
        raise PoolbuildError(
            f"the manifest of {result.model} changed during the check", "run again"
        )
    settings, targets = model.settings, model.settings.targets
    sampled = [target for target in targets if settings.reads_samples(target)]
    # What only `verify` reads has no bearing on the bytes.
    left_out = {"tolerance", *(f"for.{target}.tolerance" for target in targets)}
    left_out |= {f"for.{target}.samples" for target in targets if target not in sampled}
    left_out |= set() if sampled else {"samples"}
    roles = tree.ledger.records[model.stem]["basis"]["files"]
    paths = {path for role, (path, _) in roles.items() if _shapes_an_artifact(role, settings)}
    files = (file for file in manifest["source"]["files"] if file["path"] in paths)
    sizes = {artifact["path"]: artifact["bytes"] for artifact in manifest["artifacts"]}
    return {
        **({"export": model.exported_from} if model.export else {}),
        "sources": {file["path"]: file["sha256"] for file in files},
        "settings": {
            k: value for k, value in settings.shown_for(targets).items() if k not in left_out
        },
        "pools": [
            {field: value for field, value in pool.items() if field != "lowering"}
            for pool in manifest["pools"]
        ],
        "artifacts": {artifact.target: artifact.sha256 for artifact in sorted(result.artifacts)},
        "bytes": {artifact.target: sizes[artifact.path] for artifact in sorted(result.artifacts)},
    }


def _shapes_an_artifact(role: str, settings: ModelSettings) -> bool:
    """Whether one of the configured targets reads the file with this role in `files_behind`."""
    if owner := file_roles.target_of(role):
        return owner in settings.targets
    plain = (target for target in settings.targets if target not in settings.by_target)
    return file_roles.kind_of(role) != file_roles.SAMPLE or any(map(settings.reads_samples, plain))


def compare(result: BuildResult, locked: Json, built: Json) -> BuildResult:
    models = {model.model: model for model in result.models}
    for name in {*locked, *built}:
        model = models.get(name) or ModelResult(name, "failed", "its source is gone")
        if model.error:
            continue
        if changes := tuple(_differences(locked.get(name), built.get(name))):
            lines = [f"{name} differs from {LOCK_FILE}", *changes]
            remedy = f"if that is intended, {UPDATE_REMEDY}"
            is_in_both = name in locked and name in built
            if is_in_both and _has_another_export_result(locked[name], built[name]):
                lines.insert(1, _UNREPEATED)
                remedy = _UNREPEATED_REMEDY
            elif is_in_both and _has_same_inputs(locked[name], built[name]):
                lines.insert(1, "poolbuild's output changed, and not your sources or settings")
                remedy = f"after an upgrade, run `poolbuild verify`; then {UPDATE_REMEDY}"
            error = ModelError("\n".join(lines), remedy)
            models[name] = model._replace(changes=changes).failing(error)
    return result._replace(models=tuple(models[name] for name in sorted(models)))


def _has_another_export_result(old: Json, new: Json) -> bool:
    def result(entry: Json) -> Json:
        files = (path.partition(f"/{BOOKKEEPING}/exports/") for path in entry["sources"])
        return {parts[2]: entry["sources"]["".join(parts)] for parts in files if parts[2]}

    return "export" in old and old["export"] == new.get("export") and result(old) != result(new)


def _has_same_inputs(old: Json, new: Json) -> bool:
    """Whether all that the user gives is as it was: the files, the settings and the targets."""
    is_same = all(old.get(part) == new.get(part) for part in ("export", "sources", "settings"))
    return is_same and old["artifacts"].keys() == new["artifacts"].keys()


def _differences(old: Json | None, new: Json | None) -> Iterator[str]:
    if old is None or new is None:
        yield "it is not in the lock" if new else "it is in the lock, but is no longer a model"
        return
    yield from export_changes(old.get("export"), new.get("export"))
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


def read_lock(path: str) -> Json:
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
            UPDATE_REMEDY,
            file=LOCK_FILE,
            line=getattr(error, "lineno", None),
        ) from None
    return models


def locked_sizes(root: str) -> dict[str, dict[str, int]]:
    """Bytes by model and target. Empty without a sound lock, and older locks have no sizes."""
    try:
        models = read_lock(os.path.join(root, LOCK_FILE))
        return {
            name: {target: size for target, size in entry["bytes"].items() if type(size) is int}
            for name, entry in models.items()
            if isinstance(entry.get("bytes"), dict)
        }
    except (OSError, UsageError):
        return {}
