"""Which files the `needs` of an export stand for."""

from __future__ import annotations

from poolbuild.engine.inputs.users_files import users_files
from poolbuild.engine.outputs.paths import LOCK_FILE
from poolbuild.engine.outputs.tree import Tree
from poolbuild.errors import ModelError
from poolbuild.project.exports import Export
from poolbuild.project.file_names import composed, path_of
from poolbuild.project.model import Location
from poolbuild.project.root import Project, is_within


def find_needs(project: Project, export: Export, tree: Tree) -> dict[str, Location]:
    """By their paths from the project root. Raises ModelError for a glob that matches no file."""
    found: dict[str, Location] = {}
    for pattern in export.needs:
        if not (files := users_files(project, pattern, tree)):
            raise _unmatched(project, export, pattern)
        found |= {composed(file.label): file for file in files}
    return dict(sorted(found.items()))


def _unmatched(project: Project, export: Export, pattern: str) -> ModelError:
    path = path_of(project.root, pattern)
    if is_within(path, project.output):
        cause = "but the output folder holds no such file, apart from what poolbuild writes"
        remedy = "exports run before any model is converted, so name a source and not an artifact"
    elif path == f"{project.root}/{LOCK_FILE}":
        cause = "which records the export's needs, and so can't be one of them"
        remedy = "take it out of needs"
    else:
        cause = "which matches no file"
        remedy = "correct it: it starts from the project root, and only ** crosses folders"
    cause = f"the export {export.name!r} needs {pattern!r}, {cause}"
    return ModelError(cause, remedy, file=project.settings_file)
