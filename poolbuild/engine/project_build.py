"""One build of a project: discover, plan, build what is stale, verify, record."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from poolbuild.engine.exports.export_state import remove_unused_exports
from poolbuild.engine.exports.step import ExportStep
from poolbuild.engine.inputs.snapshot import FileState, identify_source, read_state
from poolbuild.engine.outcomes import failure, result_of
from poolbuild.engine.outputs.leftovers import find_leftovers, with_spoilt_models
from poolbuild.engine.outputs.tree import Tree, locked_tree
from poolbuild.engine.plan import Plan, plan_model
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.engine.whole_files import remove
from poolbuild.errors import ModelError, UsageError, describe_os_error
from poolbuild.jobs import CompileBatch, VerifyJob
from poolbuild.project.discovery import (
    Broken,
    Found,
    Skipped,
    kept_sources,
    select,
    shard_of,
    unused_tables,
    with_exported_models,
)
from poolbuild.project.model import Location, Model
from poolbuild.project.remote_address import chosen_remote
from poolbuild.project.root import Project
from poolbuild.project.walk import Folder, require_sources, walk
from poolbuild.results import BuildResult, ModelResult

if TYPE_CHECKING:
    from poolbuild.engine.cache.local import LocalCache
    from poolbuild.engine.cache.protocol import Cache

# Peak memory per byte of source: for running it, and for each target, whose file stays loaded.
_VERIFY_MEMORY, _TARGET_MEMORY = 3, 2
# They start before it is known whether the cache has everything, in which case they are wasted.
_EARLY_WORKERS = 2


class Built(NamedTuple):
    """A finished build, for a caller that goes on to read its outputs."""

    result: BuildResult
    tree: Tree
    # The models of the result, by name.
    found: dict[str, Found]
    folders: list[Folder]


@contextmanager
def built_tree(project: Project, request: Request, session: Session) -> Iterator[Built]:
    """Builds, and holds the tree while the caller reads it."""
    require_sources(project)
    if request.scheduler:
        _require_writable_remote(project)
    if request.dry_run:
        run = _Run(project, request, session, tree := Tree(project))
        yield Built(run.build(), tree, run.found, run.folders)
        return
    with locked_tree(project, session.observer.waiting) as tree:
        run = _Run(project, request, session, tree)
        try:
            result = run.build()
        except BaseException:
            run.wrap_up(saw_everything=False)
            raise
        warnings = run.wrap_up(saw_everything=not (request.models or request.shard))
        result = result._replace(warnings=(*result.warnings, *warnings))
        yield Built(result, tree, run.found, run.folders)


def _require_writable_remote(project: Project) -> None:
    remote = chosen_remote(project.top_level, project.root)
    if remote is None or remote.is_read_only:
        raise UsageError(
            "--scheduler needs a remote cache that can be written, as models travel through it",
            "set remote-cache, or POOLBUILD_REMOTE_CACHE",
        )


def _exported(everything: list[Found]) -> list[Model]:
    return [found for found in everything if isinstance(found, Model) and found.export]


class _Run:
    """The state of one build while it runs."""

    def __init__(self, project: Project, request: Request, session: Session, tree: Tree) -> None:
        self._project, self._request, self._session, self._tree = project, request, session, tree
        self.found: dict[str, Found] = {}
        self.folders: list[Folder] = []
        self._results: dict[str, ModelResult] = {}
        self._cache: Cache | None = None
        self._exports = ExportStep(project, tree, request)
        self._former_stems: dict[str, list[str]] = {}
        self._owned_before = dict(tree.ledger.owned)
        session.sources_seen = tree.ledger.digests.sources_seen
        self._may_read_ahead = not (request.dry_run or request.scheduler)

    def build(self) -> BuildResult:
        try:
            result = self._build()
            warnings = self._cache.finish() if self._cache else []
        except BaseException:
            if self._cache:
                self._cache.abandon()
                self._cache.finish()
            raise
        return result._replace(warnings=(*result.warnings, *warnings))

    def _build(self) -> BuildResult:
        request = self._request
        inputs = self._read_inputs()
        everything, chosen = self._find_and_export()
        self.found = {found.name: found for found in chosen}
        warnings = list(unused_tables(self._project, everything))
        orphans, self._former_stems = find_leftovers(self._project, everything, self._tree.ledger)
        orphans = {} if request.models else orphans
        warnings += self._remove(orphans)
        ready = self._with_sources(chosen)
        models = [found for found in ready if isinstance(found, Model)]
        # Variants come after their model, whose digests they share.
        is_built = self._tree.ledger.records.__contains__
        early = self._plan_new([m for m in models if not (m.variant_of or is_built(m.stem))])
        if stale := [plan for found in ready if (plan := self._plan(found, early.get(found.name)))]:
            warnings += self._build_stale(stale)
        for name, stems in self._former_stems.items():
            if name in self._results and self._results[name].status != "failed":
                warnings += self._remove(stems)
        if request.verify and not request.dry_run:
            self._verify(models, inputs)
        return BuildResult(
            tuple(self._results[found.name] for found in chosen),
            tuple(sorted(set(orphans.values()))),
            tuple(warnings),
            dry_run=request.dry_run,
        )

    def wrap_up(self, *, saw_everything: bool) -> list[str]:
        """Returns warnings: by now the outputs are right, whatever happens to the bookkeeping."""
        tree, ledger = self._tree, self._tree.ledger
        warnings = []
        for stem, outputs in self._owned_before.items() if ledger.is_changed else ():
            tree.prune_folders(set(outputs) - set(ledger.owned.get(stem, ())))
        try:
            ledger.save(saw_everything=saw_everything, scratch_folder=tree.scratch)
        except OSError as error:
            warnings.append("can't record this build: {}; {}".format(*describe_os_error(error)))
        with suppress(OSError):
            remove(tree.scratch)
        return warnings

    @cached_property
    def _local_cache(self) -> LocalCache:
        from poolbuild.engine.cache.local import open_cache

        local = open_cache(self._project.top_level.get("cache-size"))
        self._cache = self._cache or local
        return local

    @cached_property
    def _whole_cache(self) -> Cache:
        """The local cache, with the remote one behind it if there is one."""
        from poolbuild.engine.cache.tiers import with_remote

        remote = chosen_remote(self._project.top_level, self._project.root)
        self._cache = with_remote(
            self._local_cache, remote, self._session.observer, dry_run=self._request.dry_run
        )
        return self._cache

    def _find_and_export(self) -> tuple[list[Found], list[Found]]:
        """Runs the stale exports. Gives all that the project has, and what this build is for."""
        project, request, tree = self._project, self._request, self._tree
        self.folders = list(walk(project))
        kept = kept_sources(project, self.folders, partial(identify_source, tree.ledger.digests))
        everything = with_spoilt_models(project, with_exported_models(project, kept), tree)
        chosen = select(everything, request.models)
        # An export's models are dealt as one, so that only their shard has to run it.
        chosen = shard_of(chosen, *request.shard) if request.shard else chosen
        if not (request.dry_run or request.models):
            remove_unused_exports(project)
        exported = _exported(chosen)
        self._exports.run(exported, self._session, lambda: self._whole_cache)
        stand_ins = [model for model in exported if model.stands_for_a_folder]
        if not stand_ins:
            return everything, chosen
        folders = {x.export: self._exports.contents_of(x.export) for x in stand_ins if x.export}
        everything = with_spoilt_models(project, with_exported_models(project, kept, folders), tree)
        names, filled = {found.name for found in chosen}, tuple(x.graph.path for x in stand_ins)
        return everything, [
            found
            for found in select(everything, request.models)
            if found.name in names or found.graph.path.startswith(filled)
        ]

    def _with_sources(self, chosen: list[Found]) -> list[Found]:
        """A model that its export left without a source gets its result, and drops out."""
        for model in _exported(chosen):
            if isinstance(outcome := self._exports.ready(model), Model):
                self.found[model.name] = outcome
            else:
                self._report(outcome)
        return [found for name, found in self.found.items() if name not in self._results]

    def _remove(self, stems: Iterable[str]) -> list[str]:
        """Returns warnings."""
        if self._request.dry_run:
            return []
        return [warning for stem in stems for warning in self._tree.keep_only(stem, ())]

    def _plan_new(self, models: list[Model]) -> dict[str, Plan | None]:
        """Hash the models that were never built, on all cores, while workers start."""
        if not models or self._request.dry_run or self._request.scheduler:
            return {}
        from poolbuild.threads import in_parallel

        def attempt(model: Model) -> tuple[str, Plan | None]:
            # `_plan` meets a failure again, and reports it in its turn.
            with suppress(ModelError, OSError):
                return model.name, plan_model(model, self._tree, self._request)
            return model.name, None

        cores = self._session.cores
        self._session.warm_up(CompileBatch, min(len(models), cores, _EARLY_WORKERS))
        return dict(in_parallel(attempt, models, cores)) if len(models) > 1 else {}

    def _plan_one(self, model: Model) -> Plan:
        """A source that has to be hashed again has most likely changed."""
        digests = self._tree.ledger.digests
        if not self._may_read_ahead:
            return plan_model(model, self._tree, self._request)
        first = model.for_target((self._request.targets or model.settings.targets)[0])
        digests.on_long_read = partial(self._session.read_ahead, first, digests)
        try:
            return plan_model(model, self._tree, self._request)
        finally:
            self._may_read_ahead, digests.on_long_read = digests.on_long_read is not None, None

    def _plan(self, found: Found, early: Plan | None) -> Plan | None:
        """None if it has its result already."""
        if isinstance(found, Skipped):
            result = ModelResult(found.name, "skipped", found.reason, source=found.graph.label)
            self._results[found.name] = result
            return None
        try:
            if isinstance(found, Broken):
                raise found.error
            plan = early or self._plan_one(found)
        except (ModelError, OSError) as error:
            self._report(failure(found.name, found.graph, error))
            return None
        if plan.record is None and found.name in self._former_stems:
            return plan._replace(reasons=["setting name changed"])
        if plan.reasons or plan.record is None:
            return plan
        if plan.record["configured"] != list(found.settings.targets):
            plan.record["configured"] = list(found.settings.targets)
            self._tree.ledger.is_changed = True
        result = result_of(plan, self._tree, "fresh", plan.kept, {})
        self._results[found.name] = self._exports.added_to(result, found)
        return None

    def _report(self, result: ModelResult) -> None:
        if isinstance(found := self.found[result.model], Model):
            result = self._exports.added_to(result, found)
        self._results[result.model] = result
        self._session.observer.built(result)

    def _build_stale(self, plans: list[Plan]) -> list[str]:
        from poolbuild.engine.stale_models import build_stale

        request, session = self._request, self._session
        return build_stale(plans, self._tree, self._whole_cache, request, session, self._report)

    def _read_inputs(self) -> FileState | None:
        if self._request.inputs is None:
            return None
        path = os.path.abspath(self._request.inputs)
        try:
            return read_state(Location(path, self._project.label(path)), self._tree.ledger.digests)
        except ModelError as error:
            raise UsageError(error.cause, error.remedy, file=error.file) from None

    def _verify(self, models: list[Model], inputs: FileState | None) -> None:
        from poolbuild.engine.execute.scheduler import Task
        from poolbuild.engine.outputs.last_verdicts import record_verdicts
        from poolbuild.engine.relay import Relay
        from poolbuild.engine.verifier import Verifier

        tree, session = self._tree, self._session
        # Verdicts are never shared: verifying is how a machine checks what it downloaded.
        cache, request = self._local_cache, self._request
        relay = Relay(cache, session.observer)
        verifier = Verifier(
            tree, cache, session.executor, inputs, request.force, request.gpu, relay.verifying
        )
        as_it_lies = request._replace(force=False, repair=False)
        tasks = []
        for model in models:
            result = self._results[model.name]
            if not result.artifacts:
                continue
            try:
                plan = plan_model(model, tree, as_it_lies)
                if plan.missing_targets and result.status != "failed":
                    raise ModelError("a file changed before it was verified", "run again")
            except ModelError as error:
                self._results[model.name] = result.failing(error)
                continue
            memory = (_VERIFY_MEMORY + _TARGET_MEMORY * len(plan.wanted)) * plan.snapshot.size
            run = partial(verifier.run, plan, result)
            tasks.append(Task([model.name], memory, run, not verifier.is_cached(plan)))
        session.run(
            tasks, VerifyJob, lambda x: self._results.update({x.model: x}), background=relay
        )
        record_verdicts(tree, self._results.values())
