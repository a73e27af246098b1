"""What is known of each model after a build, and the report's place among the outputs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from poolbuild.engine.inputs.digests import hash_bytes
from poolbuild.engine.lock.file import locked_sizes
from poolbuild.engine.outputs.last_verdicts import last_verdicts
from poolbuild.engine.outputs.manifest import read_manifest
from poolbuild.engine.outputs.paths import MANIFEST_SUFFIX, REPORT, REPORT_OWNER
from poolbuild.engine.outputs.tree import Tree
from poolbuild.errors import UsageError
from poolbuild.jobs import Json
from poolbuild.project.discovery import Found, stem_of
from poolbuild.project.file_names import composed, to_path
from poolbuild.project.model import Model
from poolbuild.project.root import Project
from poolbuild.results import BuildResult, ModelResult, Verification


class Findings(NamedTuple):
    """All that the report shows of one model."""

    result: ModelResult
    # For a model that failed, that of its last good build.
    manifest: Json | None
    # By the artifact's path.
    verdicts: dict[str, Verification]
    source_bytes: int
    # By target, the size of its artifact when the lock was written.
    locked_bytes: dict[str, int]
    # For a variant, the name of the model that it is a variant of.
    variant_of: str | None = None


def gather_findings(
    project: Project, tree: Tree, build: BuildResult, found: dict[str, Found]
) -> Iterator[Findings]:
    verdicts, locked = last_verdicts(tree), locked_sizes(project.root)
    for result in build.models:
        stem = stem_of(project, found[result.model])
        record, output = tree.ledger.records.get(stem), stem + MANIFEST_SUFFIX
        is_as_written = record is not None and tree.digest(output) == record["manifest"]
        manifest = read_manifest(tree.path(output)) if is_as_written else None
        if manifest is None or manifest["model"] != result.model:
            yield Findings(result, None, {}, 0, {})
            continue
        own = {
            path: Verification(
                **{key: value for key, value in verdicts[path].items() if key != "of"}
            )
            for path in (artifact["path"] for artifact in manifest["artifacts"])
            if path in verdicts
        }
        size = 0
        for file in manifest["source"]["files"]:
            with suppress(OSError):
                size += os.path.getsize(os.path.join(project.root, to_path(file["path"])))
        variant_of = model.variant_of if isinstance(model := found[result.model], Model) else None
        yield Findings(
            result, manifest, own, size, locked.get(composed(result.model), {}), variant_of
        )


def publish_report(tree: Tree, page: bytes) -> list[str]:
    """Returns warnings."""
    if any(stem.startswith(f"{REPORT}/") for stem in tree.ledger.owned):
        cause = f"the outputs of a source folder named {REPORT} lie where the report belongs"
        raise UsageError(cause, "rename that folder")
    with tree.staging() as staging:
        with open(staged := f"{staging}/report", "wb") as file:
            file.write(page)
        warnings = tree.publish(REPORT_OWNER, {REPORT: (staged, hash_bytes(page))})
    tree.ledger.save(saw_everything=False, scratch_folder=tree.scratch)
    return warnings
