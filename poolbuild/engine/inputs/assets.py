"""The files that an app needs beside a model, as they were at one moment."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from poolbuild import file_roles
from poolbuild.engine.inputs.digests import Digests, artifact_digest, hash_file
from poolbuild.engine.inputs.snapshot import FileState, SourceChanged, check_reach, read_state
from poolbuild.engine.outputs.paths import EXPORTS_OWNER
from poolbuild.engine.whole_files import copy_file, is_plain_relative
from poolbuild.errors import ModelError
from poolbuild.jobs import Digest, SavedFile
from poolbuild.project.file_names import composed, folded, to_path, to_text
from poolbuild.project.model import ASSETS_SUFFIX, Location, Model
from poolbuild.project.root import is_within

if TYPE_CHECKING:
    from poolbuild.engine.outputs.tree import Tree


class AssetFolder(NamedTuple):
    """One `NAME.assets`. Like a package it is a single output, and is replaced as a whole."""

    # In the ledger.
    owner: str
    # Its path within the output folder.
    output: str
    # By their names within it, in order.
    files: dict[str, FileState]

    @property
    def digest(self) -> Digest:
        return artifact_digest(
            SavedFile(to_path(name), file.sha256, 0) for name, file in self.files.items()
        )

    def labels(self, tree: Tree) -> list[str]:
        return [tree.label(f"{self.output}/{name}") for name in self.files]


def asset_folders(model: Model, tree: Tree) -> tuple[AssetFolder, ...]:
    """That of its export, which its other models share, and then its own."""
    folders, digests = [], tree.ledger.digests
    if model.export and model.exported_assets:
        output, project = model.export.name + ASSETS_SUFFIX, tree.project
        files = {
            composed(name): read_state(Location(path, project.label(path)), digests)
            for name in model.exported_assets
            for path in [f"{project.export_folder(model.export)}/source/{to_path(name)}"]
        }
        folders.append(AssetFolder(EXPORTS_OWNER + output, output, dict(sorted(files.items()))))
    if model.settings.assets:
        files = read_assets(model, lambda pattern: _in_project(pattern, tree), digests)
        folders.append(AssetFolder(model.stem, model.stem + ASSETS_SUFFIX, files))
    return tuple(folders)


def read_assets(
    model: Model, files_of: Callable[[str], list[Location]], digests: Digests
) -> dict[str, FileState]:
    """By their names in the folder, in order. `files_of` gives what a glob matches."""
    found: dict[str, Location] = {}
    for pattern in model.settings.assets:
        if not (files := files_of(pattern)):
            remedy = "correct it: it starts from the project root, and only ** crosses folders"
            raise ModelError(f"assets: {pattern!r} matches no file of yours", remedy)
        for file in files:
            name = _name_of(file, pattern, model.root)
            if composed(found.setdefault(name, file).label) != composed(file.label):
                raise _clash(found[name], file, name)
    _refuse_clashes(found)
    return {name: _read(model, found[name], digests) for name in sorted(found)}


def copy_assets(files: dict[str, FileState], folder: str) -> None:
    """Raises SourceChanged unless the copies have the digests that were planned with."""
    for name, file in files.items():
        copy = f"{folder}/{to_path(name)}"
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        try:
            copy_file(file.location.path, copy)
        except FileNotFoundError:
            raise SourceChanged from None
        if hash_file(copy) != file.sha256:
            raise SourceChanged


def _in_project(pattern: str, tree: Tree) -> list[Location]:
    # Imported here, so that a project without assets doesn't pay for it.
    from poolbuild.engine.inputs.users_files import users_files

    # An original that lay where its copy goes would become an output, which `clean` removes.
    among_copies = re.escape(os.path.realpath(tree.folder)) + f"/.*{re.escape(ASSETS_SUFFIX)}/"
    files = users_files(tree.project, pattern, tree, with_hidden=False)
    return [file for file in files if not re.match(among_copies, os.path.realpath(file.path))]


def _name_of(file: Location, pattern: str, root: str) -> str:
    """Its path from where the glob's wildcards start. A named file or folder keeps its name."""
    pattern, path, root = (composed(to_text(each)) for each in (pattern, file.path, root))
    named = os.path.normpath(os.path.join(root, pattern))
    if not is_within(path, named):
        start = os.path.dirname(os.path.join(root, re.split(r"[*?[]", pattern)[0]))
    else:
        # The name of the project's own folder differs between checkouts.
        start = named if is_within(root, named) else os.path.dirname(named)
    name = os.path.relpath(path, start)
    return name if is_plain_relative(name) else os.path.basename(path)


def _refuse_clashes(found: dict[str, Location]) -> None:
    """Names must also stay apart on a disk that ignores case, wherever this one is built."""
    by_folded: dict[str, Location] = {}
    for name, file in found.items():
        if by_folded.setdefault(folded(name), file) is not file:
            raise _clash(by_folded[folded(name)], file, name)
    for name, file in found.items():
        while name := os.path.dirname(name):
            if other := by_folded.get(folded(name)):
                raise _clash(other, file, name)


def _clash(one: Location, other: Location, name: str) -> ModelError:
    return ModelError(
        f"assets: {one.label} and {other.label} would both need the name {name!r}",
        "rename one, or list their folders, as a folder that is named keeps its name",
    )


def _read(model: Model, file: Location, digests: Digests) -> FileState:
    check_reach(model, file_roles.ASSETS, file, digests)
    state = read_state(file, digests)
    if found := digests.fact(file.path, state.status, "pointer", pointer_in):
        what, command = found
        raise ModelError(
            f"the asset is {what}, not the content", f"run: {command}", file=file.label
        )
    return state


def pointer_in(path: str) -> tuple[str, str] | None:
    from pathlib import Path

    from poolbuild.readers import survey

    return survey.pointer_in(Path(path))
