"""The manifest: what a model holds and what was made of it. See manifest.schema.json."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from poolbuild import __version__
from poolbuild.engine.inputs.snapshot import Snapshot
from poolbuild.jobs import Description, Json

SCHEMA = 1


def describe(
    snapshot: Snapshot, description: Description, lowerings: Mapping[str, Sequence[Sequence[str]]]
) -> Json:
    """All of a manifest but its artifacts. A target's lowerings are one per pool, or none."""
    model, sections = snapshot.model, description.sections
    files: list[Json] = [
        {"path": file.location.label, "sha256": file.sha256} for file in snapshot.files.values()
    ]
    files += [
        {"path": file.location.label, "sha256": file.sha256, "is_sample": True}
        for file in snapshot.samples.values()
    ]
    lowered = [(target, lowerings[target]) for target in sorted(lowerings) if lowerings[target]]
    pools = [
        {**pool, "lowering": {target: list(ops[index]) for target, ops in lowered}}
        for index, pool in enumerate(sections["pools"])
    ]
    return {
        "schema": SCHEMA,
        "model": model.name,
        "source": {"format": model.format, "files": files},
        "settings": model.settings.shown,
        "tools": {"poolbuild": __version__},
        **sections,
        "pools": pools,
    }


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
