"""Removes what poolbuild wrote, and nothing else."""

from __future__ import annotations

import os

from poolbuild.engine.cache.local import LocalCache, cache_folder
from poolbuild.engine.outputs.paths import REPORT, REPORT_OWNER
from poolbuild.engine.outputs.tree import Tree, locked_tree
from poolbuild.engine.whole_files import remove, unique_name
from poolbuild.project.root import Project
from poolbuild.results import BuildResult, Observer


def clean_tree(project: Project, observer: Observer, *, dry_run: bool) -> BuildResult:
    if dry_run or not os.path.isdir(project.output):
        return BuildResult(removed=_owners(Tree(project)), dry_run=dry_run)
    with locked_tree(project, observer.waiting) as tree:
        removed, warnings = _owners(tree), []
        for stem, outputs in list(tree.ledger.owned.items()):
            warnings += tree.keep_only(stem, ())
            tree.prune_folders(outputs)
        tree.remove_bookkeeping()
    return BuildResult(removed=removed, warnings=tuple(warnings))


def _owners(tree: Tree) -> tuple[str, ...]:
    names = {
        REPORT if stem == REPORT_OWNER else tree.ledger.model_at(stem) for stem in tree.ledger.owned
    }
    return tuple(sorted(names))


def clear_cache() -> None:
    store = LocalCache(cache_folder()).store
    if os.path.lexists(store):
        # Moved away first, as other builds may be adding to it.
        os.rename(store, doomed := f"{store}.{unique_name()}")
        remove(doomed)
