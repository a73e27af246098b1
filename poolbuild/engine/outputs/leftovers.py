"""Finds the outputs that no model would write now, and tells them from those of a spoilt one."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from poolbuild import file_roles
from poolbuild.engine.outputs.ledger import Ledger
from poolbuild.engine.outputs.paths import EXPORTS_OWNER, MANIFEST_SUFFIX, REPORT_OWNER
from poolbuild.engine.outputs.tree import Tree
from poolbuild.errors import ModelError
from poolbuild.project.discovery import Broken, Found, Skipped, stem_of, variants_of
from poolbuild.project.exports import Export
from poolbuild.project.model import ASSETS_SUFFIX, Model
from poolbuild.project.root import Project


class Leftovers(NamedTuple):
    """The outputs of earlier builds that this build should remove."""

    # Model names by stem, where the source is gone.
    orphans: dict[str, str]
    # Stems by model name, where `name` has changed. They stay until the model builds.
    former_stems: dict[str, list[str]]


def find_leftovers(project: Project, everything: list[Found], ledger: Ledger) -> Leftovers:
    present = [found for found in everything if not isinstance(found, Skipped)]
    names = {found.name for found in present}
    # A folder that can't be listed, or that an export has yet to fill, may still hold its models.
    unlisted = tuple(name.removeprefix("/") for name in names if name.endswith("/"))
    in_use = {REPORT_OWNER, *(stem_of(project, found) for found in present)}
    in_use |= {
        EXPORTS_OWNER + export.name + ASSETS_SUFFIX
        for export in project.exports
        if export.fills_a_folder and any(_may_have_assets(x, export) for x in present)
    }
    leftovers = Leftovers({}, {})
    for stem in sorted(ledger.owned.keys() - in_use):
        if (name := ledger.model_at(stem)) in names:
            leftovers.former_stems.setdefault(name, []).append(stem)
        elif not stem.startswith(unlisted):
            leftovers.orphans[stem] = name
    return leftovers


def _may_have_assets(found: Found, export: Export) -> bool:
    if isinstance(found, Model):
        return found.export == export and (found.stands_for_a_folder or bool(found.exported_assets))
    return found.name.startswith(f"{export.name}/")


def with_spoilt_models(project: Project, everything: list[Found], tree: Tree) -> list[Found]:
    """A file that was built as a model and no longer looks like one is a failure, not an orphan."""

    def is_spoilt(found: Skipped) -> bool:
        last = _graph_last_built(stem_of(project, found), tree) if found.is_unrecognised else None
        return last == found.graph.label

    judged = {found.name: found for found in everything}
    for found in everything:
        if isinstance(found, Skipped) and is_spoilt(found):
            remedy = "restore the file; if it is no longer meant to be a model, add it to `exclude`"
            cause = f"it was a model at the last build, and now {found.reason}"
            judged[found.name] = broken = Broken(found.name, found.graph, ModelError(cause, remedy))
            for variant in variants_of(project, broken):
                judged.setdefault(variant.name, variant)
    return [judged[name] for name in sorted(judged)]


def _graph_last_built(stem: str, tree: Tree) -> object:
    if record := tree.ledger.records.get(stem):
        return record["basis"]["files"][file_roles.GRAPH][0]
    if stem in tree.ledger.owned:
        from poolbuild.engine.outputs.manifest import read_manifest

        with suppress(LookupError, TypeError):
            manifest = read_manifest(tree.path(stem + MANIFEST_SUFFIX)) or {}
            return manifest["source"]["files"][0]["path"]
    return None
