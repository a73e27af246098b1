"""A built model's entry in the lock.

It holds only what the settings ask for: not what a flag added to this tree, nor any version.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

from poolbuild import file_roles
from poolbuild.engine.differences import without_lowering
from poolbuild.engine.outputs.manifest import read_manifest
from poolbuild.engine.outputs.paths import MANIFEST_SUFFIX
from poolbuild.engine.outputs.tree import Tree
from poolbuild.errors import PoolbuildError
from poolbuild.jobs import Json
from poolbuild.project.file_names import composed
from poolbuild.project.model import Model
from poolbuild.project.settings import ModelSettings
from poolbuild.results import BuildResult, ModelResult

if TYPE_CHECKING:
    from poolbuild.engine.project_build import Built

Value = TypeVar("Value")
# What a reviewer is shown of an artifact, by the manifest's names.
_CONTENTS = ("precision", "requires", "ports", "functions", "states", "off_accelerator", "ops")
# They judge an artifact, and have no bearing on its bytes.
_LIMITS = ("tolerance", "max-size")


def with_composed_keys(by_name: Mapping[str, Value]) -> dict[str, Value]:
    """Checkouts store an accent in either form. Two names that differ in just that stay apart."""
    counts = Counter(map(composed, by_name))
    return {
        composed(name) if counts[composed(name)] == 1 else name: value
        for name, value in by_name.items()
    }


def built_models(built: Built) -> dict[str, tuple[Model, ModelResult]]:
    """Those that didn't fail, by their names in the lock."""
    results = with_composed_keys({each.model: each for each in built.result.models})
    return {
        name: (model, result)
        for name, result in results.items()
        if result.ok and isinstance(model := built.found[result.model], Model)
    }


def unbuilt_names(result: BuildResult, locked: Iterable[str]) -> set[str]:
    """The locked models of which nothing can be said, as they or their whole folder failed."""
    failed = {composed(each.model) for each in result.models if not each.ok}
    folders = tuple(name.removeprefix("/") for name in failed if name.endswith("/"))
    return {x for x in locked if composed(x) in failed or composed(x).startswith(folders)}


def entry_of(tree: Tree, model: Model, result: ModelResult) -> Json:
    manifest = read_manifest(tree.path(model.stem + MANIFEST_SUFFIX))
    if manifest is None:
        raise PoolbuildError(f"the manifest of {model.name} changed during the check", "run again")
    by_path = {artifact["path"]: artifact for artifact in manifest["artifacts"]}
    artifacts = {each.target: by_path[each.path] for each in sorted(result.artifacts)}
    digests = digests_of(tree, model, result)
    return {
        # Named first only to give the parts their order in the file.
        **{part: digests[part] for part in ("export", "sources", "settings") if part in digests},
        "pools": list(map(without_lowering, manifest["pools"])),
        **digests,
        "bytes": {target: artifact["bytes"] for target, artifact in artifacts.items()},
        "contents": {
            target: {field: artifact[field] for field in _CONTENTS if field in artifact}
            for target, artifact in artifacts.items()
        },
    }


def digests_of(tree: Tree, model: Model, result: ModelResult) -> Json:
    """The part of the entry that needs no manifest. All the rest follows from it."""
    settings, targets = model.settings, model.settings.targets
    sampled = [target for target in targets if settings.reads_samples(target)]
    left_out = {*_LIMITS, *(f"for.{target}.{key}" for target in targets for key in _LIMITS)}
    left_out |= {f"for.{target}.samples" for target in targets if target not in sampled}
    left_out |= set() if sampled else {"samples"}
    basis = tree.ledger.records[model.stem]["basis"]
    roles = [role for role in basis["files"] if _shapes_an_artifact(role, settings)]
    roles.sort(key=lambda role: file_roles.kind_of(role) == file_roles.SAMPLE)
    assets = [
        {
            "path": composed(each["path"]),
            "source": composed(each["source"]),
            "sha256": each["sha256"],
            "bytes": each["bytes"],
        }
        for each in basis.get("assets", ())
    ]
    return {
        **({"export": model.exported_from} if model.export else {}),
        "sources": with_composed_keys(dict(basis["files"][role] for role in roles)),
        "settings": {
            k: value for k, value in settings.shown_for(targets).items() if k not in left_out
        },
        **({"assets": assets} if assets else {}),
        "artifacts": {artifact.target: artifact.sha256 for artifact in sorted(result.artifacts)},
    }


def has_digests(entry: Json, digests: Json) -> bool:
    parts = ("export", "sources", "settings", "assets", "artifacts")
    return all(entry.get(part) == digests.get(part) for part in parts)


def _shapes_an_artifact(role: str, settings: ModelSettings) -> bool:
    """Whether one of the configured targets reads the file with this role in `files_behind`."""
    if owner := file_roles.target_of(role):
        return owner in settings.targets
    plain = (target for target in settings.targets if target not in settings.by_target)
    return file_roles.kind_of(role) != file_roles.SAMPLE or any(map(settings.reads_samples, plain))
