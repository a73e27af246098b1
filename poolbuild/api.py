"""The Python API. Both front ends are shells over it.

Every function that takes `root` looks for the project from that folder upward, and by default
from the current one. Bad arguments or settings raise UsageError. A model that fails doesn't raise:
it is in the result, beside those that didn't.
"""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Iterable, Mapping
from typing import Any, TypeAlias

from poolbuild.engine import idle_record
from poolbuild.engine.outputs.paths import REPORT
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.errors import UsageError
from poolbuild.jobs import CompileBatch, InspectJob
from poolbuild.project import setting_values
from poolbuild.project.file_names import to_text
from poolbuild.project.root import BOOKKEEPING, find_root, load_project
from poolbuild.project.settings import parse_table, resolve
from poolbuild.results import BuildResult, ModelResult, Observer

PathLike: TypeAlias = str | os.PathLike[str]


def build_models(
    models: Iterable[str] = (),
    *,
    root: PathLike | None = None,
    targets: Iterable[str] = (),
    jobs: int | None = None,
    force: bool = False,
    dry_run: bool = False,
    explain: bool = False,
    pools_only: bool = False,
    verify: bool = False,
    shard: str | None = None,
    scheduler: str | None = None,
    observer: Observer | None = None,
) -> BuildResult:
    """Build what changed. With `explain`, a dry run reads changed models to compare their pools."""
    request = _request(models, targets, shard, scheduler)._replace(
        force=force, dry_run=dry_run, explain=explain, pools_only=pools_only, verify=verify
    )
    return _build(root, request, _session(jobs, observer))


def verify_models(
    models: Iterable[str] = (),
    *,
    root: PathLike | None = None,
    targets: Iterable[str] = (),
    jobs: int | None = None,
    force: bool = False,
    dry_run: bool = False,
    pools_only: bool = False,
    inputs: PathLike | None = None,
    gpu: bool = False,
    shard: str | None = None,
    scheduler: str | None = None,
    observer: Observer | None = None,
) -> BuildResult:
    """Build what is stale, then run each artifact as it lies and compare it with its source."""
    request = _request(models, targets, shard, scheduler)._replace(
        force=force,
        dry_run=dry_run,
        pools_only=pools_only,
        verify=True,
        inputs=None if inputs is None else os.fspath(inputs),
        gpu=gpu,
        repair=False,
    )
    return _build(root, request, _session(jobs, observer))


def check_models(
    *,
    root: PathLike | None = None,
    update: bool = False,
    rebuild: bool = False,
    jobs: int | None = None,
    dry_run: bool = False,
    observer: Observer | None = None,
) -> BuildResult:
    """Build, then compare with poolbuild.lock, or with `update` write it."""
    if dry_run:
        return _build(root, Request(force=rebuild, dry_run=True), _session(jobs, observer))
    from poolbuild.engine.lock.check import check_project

    project = load_project(find_root(root))
    with _session(jobs, observer) as session:
        return check_project(project, session, update=update, rebuild=rebuild)


def diff_models(
    ref: str = "HEAD",
    *,
    root: PathLike | None = None,
    jobs: int | None = None,
    dry_run: bool = False,
    observer: Observer | None = None,
) -> BuildResult:
    """Build, then list the `differences` from poolbuild.lock as it was at a git revision."""
    if dry_run:
        return _build(root, Request(dry_run=True), _session(jobs, observer))
    from poolbuild.engine.lock.diff import diff_project

    project = load_project(find_root(root))
    with _session(jobs, observer) as session:
        return diff_project(project, session, ref)


def watch_models(
    models: Iterable[str] = (),
    *,
    root: PathLike | None = None,
    targets: Iterable[str] = (),
    jobs: int | None = None,
    pools_only: bool = False,
    verify: bool = False,
    poll: bool = False,
    observer: Observer | None = None,
) -> Generator[BuildResult, None, None]:
    """Yield a build now and after every change, until closed. Bad settings give its `error`."""
    from poolbuild.engine.watch.watcher import Watcher

    request = _request(models, targets)._replace(pools_only=pools_only, verify=verify)
    with _session(jobs, observer) as session:
        yield from Watcher(find_root(root), request, session, poll=poll).builds()


def report_models(
    models: Iterable[str] = (),
    *,
    root: PathLike | None = None,
    targets: Iterable[str] = (),
    jobs: int | None = None,
    dry_run: bool = False,
    pools_only: bool = False,
    verify: bool = False,
    observer: Observer | None = None,
) -> BuildResult:
    """Build what is stale, then write the HTML report, also if models failed."""
    from poolbuild.engine.outputs.findings import gather_findings, publish_report
    from poolbuild.engine.project_build import built_tree
    from poolbuild.report.page.document import render_page

    request = _request(models, targets)._replace(
        dry_run=dry_run, pools_only=pools_only, verify=verify, repair=False
    )
    project = load_project(find_root(root))
    with _session(jobs, observer) as session, built_tree(project, request, session) as built:
        result, tree, found, _ = built
        if not dry_run:
            page = render_page(list(gather_findings(project, tree, result, found)))
            warnings = publish_report(tree, page.encode())
            result = result._replace(warnings=(*result.warnings, *warnings))
        return result._replace(report=tree.label(REPORT))


def clean_models(
    *,
    root: PathLike | None = None,
    cache: bool = False,
    dry_run: bool = False,
    observer: Observer | None = None,
) -> BuildResult:
    """Remove what poolbuild wrote in the project, and with `cache` the user's cache too."""
    from poolbuild.engine.outputs.cleanup import clean_tree, clear_cache

    result = clean_tree(load_project(find_root(root)), observer or Observer(), dry_run=dry_run)
    if cache and not dry_run:
        clear_cache()
    return result


def inspect_model(
    path: PathLike, *, root: PathLike | None = None, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The model's manifest without `artifacts`, and with `forecasts`, `lacks` and `warnings`.

    `path` may also be a model's name. A model in the project has its settings, and
    `settings` go over them. Raises ModelError.
    """
    from poolbuild.engine.exports.export_state import last_contents
    from poolbuild.project.named_model import model_and_variants

    project = load_project(find_root(root))
    folders = {export: last_contents(project, export) for export in project.exports}
    model, variants = model_and_variants(project, os.fspath(path), dict(settings or {}), folders)
    with Session() as session:
        session.warm_up(InspectJob)
        from poolbuild.engine.inspection import inspect_one
        from poolbuild.engine.lock.file import locked_sizes

        sizes = locked_sizes(project.root) if model.settings_table else {}
        return inspect_one(model, variants, sizes, session.executor)


def convert_model(
    source: PathLike,
    destination: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    depfile: PathLike | None = None,
    force: bool = False,
    observer: Observer | None = None,
) -> ModelResult:
    """Convert one file, with no project. `settings` is a model's table, as in poolbuild.toml."""
    from poolbuild.project.model import Location, model_at

    source, destination = os.fspath(source), os.fspath(destination).rstrip("/")
    name = to_text(os.path.splitext(os.path.basename(source))[0])
    resolved = resolve(parse_table(dict(settings or {}), "model"))
    model = model_at(
        Location(os.path.abspath(source), to_text(source)), name, resolved, os.getcwd()
    )
    depfile = None if depfile is None else os.fspath(depfile)
    with Session(observer=observer) as session:
        session.warm_up(CompileBatch)
        from poolbuild.engine.single_file import convert_one

        return convert_one(model, destination, session, depfile=depfile, force=force)


def init_project(folder: PathLike | None = None) -> list[str]:
    """Add settings, tasks and a source folder to a project, and say what was done."""
    from pathlib import Path

    from poolbuild.project.scaffold import add_to_project

    return list(add_to_project(Path(folder or ".").resolve()))


def _build(root: PathLike | None, request: Request, session: Session) -> BuildResult:
    project, started = load_project(find_root(root)), time.time_ns()
    is_plain = request == Request(explain=request.explain)
    if is_plain and (result := idle_record.recall(project)):
        return result
    with session:
        is_first_build = not os.path.isdir(f"{project.output}/{BOOKKEEPING}")
        if (is_first_build or request.force) and not (request.dry_run or request.scheduler):
            session.warm_up(CompileBatch)
        from poolbuild.engine.project_build import built_tree

        with built_tree(project, request, session) as built:
            if is_plain:
                idle_record.keep(built, started)
            return built.result


def _request(
    models: Iterable[str],
    targets: Iterable[str],
    shard: str | None = None,
    scheduler: str | None = None,
) -> Request:
    names, chosen = (
        setting_values.texts(x if isinstance(x, str) else list(x)) for x in (models, targets)
    )
    return Request(
        names,
        setting_values.targets(chosen) if chosen else (),
        shard=None if shard is None else setting_values.shard(shard),
        scheduler=scheduler,
    )


def _session(jobs: int | None, observer: Observer | None) -> Session:
    if jobs is not None and jobs < 1:
        raise UsageError(f"can't run {jobs} jobs", "give 1 or more, or leave it to poolbuild")
    return Session(jobs, observer)
