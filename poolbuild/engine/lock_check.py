"""Builds a project, and compares the result with its lock or writes the lock."""

from __future__ import annotations

import os

from poolbuild.engine.outputs.lock import (
    UPDATE_REMEDY,
    compare,
    lock_entry,
    read_lock,
    write_lock,
)
from poolbuild.engine.outputs.paths import LOCK_FILE
from poolbuild.engine.project_build import built_tree
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.errors import PoolbuildError
from poolbuild.project.model import Model
from poolbuild.project.root import Project
from poolbuild.results import BuildResult


def check_project(
    project: Project, session: Session, *, update: bool, rebuild: bool
) -> BuildResult:
    path = os.path.join(project.root, LOCK_FILE)
    if not (update or os.path.exists(path)):
        return BuildResult(error=str(PoolbuildError(f"there is no {LOCK_FILE}", UPDATE_REMEDY)))
    locked = {} if update else read_lock(path)
    with built_tree(project, Request(force=rebuild), session) as (result, tree, found):
        built = {
            each.model: lock_entry(tree, model, each)
            for each in result.models
            if each.ok and isinstance(model := found[each.model], Model)
        }
    if not update:
        return compare(result, locked, built)
    if not result.ok:
        return result._replace(error=f"{LOCK_FILE} was not updated, as a model failed")
    write_lock(path, built)
    return result
