"""What a glob of `needs` or `assets` stands for: the user's files, and none that tools keep."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from poolbuild.engine.cache.local import LocalCache, cache_folder
from poolbuild.engine.outputs.paths import LOCK_FILE
from poolbuild.engine.outputs.tree import Tree
from poolbuild.project.file_globs import Matches, expand, is_hidden_or_litter, is_litter_name
from poolbuild.project.file_names import path_of
from poolbuild.project.model import Location
from poolbuild.project.remote_address import REMOTE_LAYOUT, chosen_remote
from poolbuild.project.root import BOOKKEEPING, Project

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


def users_files(
    project: Project, pattern: str, tree: Tree, *, with_hidden: bool = True
) -> list[Location]:
    """Less what a build writes, which would change under the step that reads it."""
    lock = f"{project.root}/{LOCK_FILE}"
    found = matching(pattern, project.root, written_by_builds(project), with_hidden=with_hidden)
    return [file for file in found.files if file.path != lock and not tree.has_written(file.path)]


def matching(pattern: str, root: str, written: Collection[str], *, with_hidden: bool) -> Matches:
    """A folder stands for all in it. Wildcards pass over the paths that are `written`."""
    if os.path.isdir(path_of(root, pattern)):
        escaped = re.sub(r"[*?[]", r"[\g<0>]", pattern.rstrip("/"))
        pattern = f"{escaped}/**"

    def passes_over(entry: os.DirEntry[str], part: str) -> bool:
        is_hidden = not with_hidden and is_hidden_or_litter(entry, part)
        return is_hidden or _is_kept_by_a_tool(entry, written)

    return expand(pattern, root, passes_over)


def written_by_builds(project: Project) -> set[str]:
    """CI often keeps its caches in the checkout."""
    folders = [project.output, LocalCache(cache_folder()).store]
    if (remote := chosen_remote(project.top_level, project.root)) and not remote.scheme:
        folders.append(f"{remote.location}/{REMOTE_LAYOUT}")
    return {f"{project.root}/{LOCK_FILE}", *folders, *map(os.path.realpath, folders)}


def _is_kept_by_a_tool(entry: os.DirEntry[str], written: Collection[str]) -> bool:
    name, path = entry.name, entry.path
    if name in _KEPT_BY_TOOLS or is_litter_name(name) or path in written:
        return True
    if name.startswith(".") and (
        name.endswith(BOOKKEEPING) or re.fullmatch(_EDITORS_SWAP_FILE, name)
    ):
        return True
    if entry.is_symlink():
        return os.path.realpath(path) in written or _is_environment(path)
    if entry.is_dir():
        return path.endswith(_HUB_RECORDS) or _is_environment(path)
    # A socket or a pipe has no content.
    return not entry.is_file()


def _is_environment(folder: str) -> bool:
    return os.path.exists(f"{folder}/pyvenv.cfg") or os.path.exists(f"{folder}/conda-meta")
