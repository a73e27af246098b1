"""The manifest: what a model holds and what was made of it. See manifest.schema.json."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from poolbuild import __version__, file_roles
from poolbuild.engine.inputs.snapshot import FileState
from poolbuild.jobs import Description, Json
from poolbuild.project.model import Model

SCHEMA = 1


def describe(
    model: Model,
    files: Mapping[str, FileState],
    description: Description,
    lowerings: Mapping[str, Json],
) -> Json:
    """All of a manifest but its artifacts. Each target's lowering is as `by_pool` gives it."""
    sections = description.sections
    listed: dict[str, Json] = {}
    for role, file in sorted(files.items(), key=lambda pair: _is_sample(pair[0])):
        entry = {"path": file.location.label, "sha256": file.sha256}
        listed.setdefault(
            file.location.label, entry | ({"is_sample": True} if _is_sample(role) else {})
        )
    pools = [
        {
            **pool,
            "lowering": {t: list(ops[key]) for t, ops in sorted(lowerings.items()) if key in ops},
        }
        for key, pool in by_pool(sections["pools"], sections["pools"]).items()
    ]
    export = {"export": model.exported_from} if model.exported_from else {}
    return {
        "schema": SCHEMA,
        "model": model.name,
        "source": {"format": model.format, "files": list(listed.values()), **export},
        "settings": model.settings.shown,
        "tools": {"poolbuild": __version__},
        **sections,
        "pools": pools,
    }


def by_pool(pools: Sequence[Json], values: Sequence[object]) -> Json:
    """One value for each pool, under keys that still match where a target has other pools."""
    counts: Counter[str] = Counter()
    keyed = {}
    for pool, value in zip(pools, values, strict=False):
        # Caffe lets layers share a name.
        counts[pool["name"]] += 1
        keyed[f"{counts[pool['name']]}:{pool['name']}"] = value
    return keyed


def _is_sample(role: str) -> bool:
    return file_roles.kind_of(role) == file_roles.SAMPLE


def render(document: Json) -> str:
    """One line for each layer, pool or artifact, so that a diff shows just those that changed."""
    return _render(document, "") + "\n"


def read_manifest(path: str) -> Json | None:
    """None unless it is one of ours, with all that the engine reads of it."""
    try:
        with open(path, "rb") as file:
            manifest: Json = json.load(file)
        is_ours = (
            manifest["schema"] == SCHEMA
            and "poolbuild" in manifest["tools"]
            and isinstance(manifest["model"], str)
            and isinstance(manifest["settings"], dict)
            and all(isinstance(pool["name"], str) for pool in manifest["pools"])
            and all(
                isinstance(artifact["path"], str) and "sha256" in artifact
                for artifact in manifest["artifacts"]
            )
            and all(
                isinstance(asset[field], str)
                for asset in manifest.get("assets", ())
                for field in ("path", "name", "sha256")
            )
        )
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return manifest if is_ours else None


def _render(value: object, indent: str) -> str:
    # json's own `indent` would put every number on a line, and is several times slower.
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_render(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in value) + f"\n{indent}]"
    return json.dumps(value)
