"""Which files the `needs` of an export stand for."""

from __future__ import annotations

import os
import re
from functools import partial

from poolbuild.engine.cache.local import LocalCache, cache_folder
from poolbuild.engine.outputs.paths import LOCK_FILE
from poolbuild.engine.outputs.tree import Tree
from poolbuild.errors import ModelError
from poolbuild.project.exports import Export
from poolbuild.project.file_globs import expand, is_litter_name
from poolbuild.project.file_names import as_stored, composed, to_path
from poolbuild.project.model import Location
from poolbuild.project.remote_address import chosen_remote
from poolbuild.project.root import BOOKKEEPING, Project, is_within

# What version control, Python's tools and editors keep for themselves. It changes all the time, and
# differs between checkouts.
_KEPT_BY_TOOLS = frozenset(
    (
        *(".git", ".hg", ".svn", ".jj", ".dvc"),
        *("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox"),
        *(".ipynb_checkpoints", ".idea", ".vscode"),
    )
)
_EDITORS_SWAP_FILE = r"\..+\.sw[a-px]|\.#.+"
# Holds the time of each download, in a folder that the hub's client filled.
_HUB_RECORDS = "/.cache/huggingface/download"


def find_needs(project: Project, export: Export, tree: Tree) -> dict[str, Location]:
    """By their paths from the project root. Raises ModelError for a glob that matches no file."""
    found: dict[str, Location] = {}
    for pattern in export.needs:
        if not (files := users_files(project, pattern, tree)):
            raise _unmatched(project, export, pattern)
        found |= {composed(file.label): file for file in files}
    return dict(sorted(found.items()))


def users_files(project: Project, pattern: str, tree: Tree) -> list[Location]:
    """Less what a build writes, which would change under the export that needs it."""
    lock = f"{project.root}/{LOCK_FILE}"
    files = files_needed(project, pattern)
    return [file for file in files if file.path != lock and not tree.has_written(file.path)]


def files_needed(project: Project, pattern: str) -> list[Location]:
    """A folder stands for all in it. Unlike a shell's, these wildcards match hidden files."""
    if os.path.isdir(path_of(project, pattern)):
        escaped = re.sub(r"[*?[]", r"[\g<0>]", pattern.rstrip("/"))
        pattern = f"{escaped}/**"
    return expand(pattern, project.root, partial(_is_no_need, _written_by_builds(project))).files


def path_of(project: Project, written: str) -> str:
    return as_stored(os.path.normpath(os.path.join(project.root, to_path(written))))


def _written_by_builds(project: Project) -> set[str]:
    """CI often keeps its caches in the checkout."""
    folders = [project.output, LocalCache(cache_folder()).store]
    if (remote := chosen_remote(project.top_level, project.root)) and not remote.scheme:
        folders.append(f"{remote.location}/v1")
    return {f"{project.root}/{LOCK_FILE}", *folders, *map(os.path.realpath, folders)}


def _is_no_need(written_by_builds: set[str], entry: os.DirEntry[str], _: str) -> bool:
    name, path = entry.name, entry.path
    if name in _KEPT_BY_TOOLS or is_litter_name(name) or path in written_by_builds:
        return True
    if name.startswith(".") and (
        name.endswith(BOOKKEEPING) or re.fullmatch(_EDITORS_SWAP_FILE, name)
    ):
        return True
    if entry.is_symlink():
        return os.path.realpath(path) in written_by_builds or _is_environment(path)
    if entry.is_dir():
        return path.endswith(_HUB_RECORDS) or _is_environment(path)
    # A socket or a pipe has no content.
    return not entry.is_file()


def _is_environment(folder: str) -> bool:
    return os.path.exists(f"{folder}/pyvenv.cfg") or os.path.exists(f"{folder}/conda-meta")


def _unmatched(project: Project, export: Export, pattern: str) -> ModelError:
    path = path_of(project, pattern)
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
