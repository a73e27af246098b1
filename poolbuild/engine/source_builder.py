"""Brings the stale models of one source up to date: a model, and its variants."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from poolbuild.engine.cache import entries
from poolbuild.engine.cache.local import LocalCache
from poolbuild.engine.differences import pool_changes
from poolbuild.engine.execute.executor import Cancelled
from poolbuild.engine.inputs.digests import artifact_digest
from poolbuild.engine.inputs.keys import artifact_key, description_key, pool_key
from poolbuild.engine.inputs.snapshot import Snapshot, SourceChanged
from poolbuild.engine.obtainer import Obtained, Obtainer, SharedWork, Wanted
from poolbuild.engine.outcomes import as_model_error, result_of
from poolbuild.engine.outputs import manifest, paths
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.plan import Plan, files_behind, plan_model
from poolbuild.engine.publication import product_of, publish
from poolbuild.engine.request import Request
from poolbuild.engine.size_limit import size_error
from poolbuild.engine.unused_settings import check_unused_settings
from poolbuild.errors import ModelError
from poolbuild.jobs import CompileBatch, CompileJob, Description, Json
from poolbuild.results import ModelResult, Status

# Of a build whose sources change under it.
_ATTEMPTS = 3
Describe = Callable[[Snapshot], Description | ModelError | None]


class SourceBuilder(NamedTuple):
    """Gets the artifacts that some plans lack, and publishes them with their manifests."""

    tree: Tree
    shared: SharedWork
    request: Request

    def run(self, plans: list[Plan]) -> list[ModelResult]:
        started = time.perf_counter()
        try:
            if self.request.dry_run:
                results = [self._forecast(plan) for plan in plans]
            else:
                results = self._build_until_steady(plans)
        except Cancelled:
            raise
        except Exception as error:
            results = [self._failed(plan, as_model_error(error)) for plan in plans]
        return [result._replace(seconds=time.perf_counter() - started) for result in results]

    def look_ahead(self, plans: list[Plan]) -> None:
        """Ask for all models' entries at once, and then for their files, as a remote is far."""
        cache, pools_only = self.shared.cache, self.request.pools_only
        if self.request.force or isinstance(cache, LocalCache):
            return
        snapshots = (snapshot for plan in plans for snapshot in _snapshots_of(plan))
        cache.expect(description_key(snapshot, pools_only=pools_only) for snapshot in snapshots)
        wants: dict[str, Wanted] = {}
        for plan in plans:
            own = self._wants(plan, self._cached_description)
            cache.expect(want.key for want in own.values())
            wants |= own
        for output, want in wants.items():
            made = entries.recall_artifact(cache, want.key)
            if made and artifact_digest(made.files) != self.tree.digest(output):
                cache.expect(files=made.files)

    def is_cached(self, plan: Plan) -> bool:
        """The model's own description isn't asked for: it may be readable only as a target's."""
        snapshots = [plan.snapshot.for_target(paths.target_of(name)) for name in plan.wanted]
        return all(map(self._cached_description, snapshots)) and all(
            entries.recall_artifact(self.shared.cache, want.key)
            for want in self._wants(plan, self._cached_description).values()
        )

    def _forecast(self, plan: Plan) -> ModelResult:
        status: Status = "restored" if self.is_cached(plan) else "built"
        result = result_of(plan, self.tree, status, plan.kept, {})
        if not (self.request.explain and (old_pools := self._old_pools(plan)) is not None):
            return result
        try:
            description = _first_description(plan, self._description_without_storing)
        except ModelError as error:
            return self._failed(plan, error)
        return result._replace(changes=_changes(old_pools, description))

    def _description_without_storing(self, snapshot: Snapshot) -> Description | ModelError:
        if description := self._cached_description(snapshot):
            return description
        job = CompileJob(snapshot.source(), snapshot.model.settings.read_options)
        (result,) = self.shared.executor.run(CompileBatch((job,)))
        return result if isinstance(result, ModelError) else result.description

    def _build_until_steady(self, plans: list[Plan]) -> list[ModelResult]:
        for _ in range(_ATTEMPTS):
            try:
                with self.tree.staging() as staging:
                    return self._build(plans, staging)
            except SourceChanged:
                plans = [plan_model(plan.snapshot.model, self.tree, self.request) for plan in plans]
        raise ModelError("its files keep changing", "build again once they are written")

    def _build(self, plans: list[Plan], staging: str) -> list[ModelResult]:
        obtainer = Obtainer(self.shared, staging, pools_only=self.request.pools_only)
        snapshots = [snapshot for plan in plans for snapshot in _snapshots_of(plan)]
        if self.request.pools_only:
            obtainer.obtain([], snapshots)
        wants = [self._wants(plan, obtainer.description) for plan in plans]
        every = {
            output: want._replace(present=self.tree.digest(output))
            for own in wants
            for output, want in own.items()
        }
        self._refuse_to_overwrite_sources(plans, every)
        obtained = dict(zip(every, obtainer.obtain(list(every.values()), snapshots), strict=True))
        results = []
        for plan, own in zip(plans, wants, strict=True):
            try:
                results.append(self._finish(plan, own, obtained, obtainer, staging))
            except (ModelError, OSError) as error:
                results.append(self._failed(plan, as_model_error(error)))
        return results

    def _finish(
        self,
        plan: Plan,
        wants: dict[str, Wanted],
        obtained: dict[str, Obtained | ModelError],
        obtainer: Obtainer,
        staging: str,
    ) -> ModelResult:
        """Publishes what was obtained for one model. What failed keeps its last good artifact."""
        snapshot, pools_only = plan.snapshot, self.request.pools_only
        judged = {out: _within_limit(want, obtained[out]) for out, want in wants.items()}
        new = {out: got for out, got in judged.items() if isinstance(got, Obtained)}
        errors = [got for got in judged.values() if isinstance(got, ModelError)]
        products, refused = dict(plan.kept), set()
        for target in map(paths.target_of, plan.wanted):
            own = {out: want for out, want in wants.items() if want.target == target}
            name = paths.product_name(target, pools_only=pools_only)
            description = obtainer.description(snapshot.for_target(target))
            if isinstance(description, ModelError):
                errors.append(description)
            if isinstance(description, ModelError) or (own and new.keys().isdisjoint(own)):
                refused.add(name)
                continue
            if not pools_only:
                check_unused_settings(snapshot.for_target(target), description)
            if name not in plan.kept:
                products[name] = product_of(snapshot, name, description, own, new)
        if refused.issuperset(plan.wanted):
            return self._failed(plan, *errors)
        description = _first_description(plan, obtainer.description)
        # Before the manifest that has them is replaced.
        old_pools = self._old_pools(plan)
        failed = [*(wants.keys() - new.keys()), *_last_outputs(plan, refused - {*products})]
        warnings = publish(self.tree, plan, description, products, new, failed, staging)
        statuses: dict[str, Status] = {
            output: "built" if got.was_converted else "restored" for output, got in new.items()
        }
        status: Status = "built" if snapshot.model.name in obtainer.compiled else "restored"
        result = result_of(plan, self.tree, status, products, statuses)
        changes = _changes(old_pools, description)
        result = result._replace(warnings=(*result.warnings, *warnings), changes=changes)
        return result.failing(*errors) if errors else result

    def _failed(self, plan: Plan, *errors: ModelError) -> ModelResult:
        return result_of(plan, self.tree, "failed", {}, {}).failing(*errors)

    def _wants(self, plan: Plan, describe: Describe) -> dict[str, Wanted]:
        """By output. Only pools need a description, and without one they are left out."""
        wants, stem = {}, plan.snapshot.model.stem
        for target in plan.missing_targets:
            snapshot = plan.snapshot.for_target(target)
            if not self.request.pools_only:
                want = Wanted(snapshot, artifact_key(snapshot, target), target)
                wants[paths.whole_output(stem, target)] = want
            elif isinstance(description := describe(snapshot), Description):
                names = (pool["name"] for pool in description.sections["pools"])
                for index, output in enumerate(paths.pool_outputs(stem, names, target)):
                    key = pool_key(description.pool_digests[index], snapshot.options, target)
                    wants[output] = Wanted(snapshot, key, target, index)
        return wants

    def _cached_description(self, snapshot: Snapshot) -> Description | None:
        key = description_key(snapshot, pools_only=self.request.pools_only)
        return None if self.request.force else entries.recall_description(self.shared.cache, key)

    def _old_pools(self, plan: Plan) -> list[Json] | None:
        """The pools of the last build, if they may have changed."""
        if plan.record is None or plan.record["basis"] == plan.basis:
            return None
        path = self.tree.path(plan.snapshot.model.stem + paths.MANIFEST_SUFFIX)
        old = manifest.read_manifest(path)
        return old["pools"] if old else None

    def _refuse_to_overwrite_sources(self, plans: list[Plan], wants: dict[str, Wanted]) -> None:
        sources = [x for plan in plans for x in files_behind(plan.snapshot, plan.wanted).values()]
        for output in [output for output, want in wants.items() if want.present]:
            present = os.lstat(self.tree.path(output))
            if any(os.path.samestat(present, file.status) for file in sources):
                raise ModelError(
                    f"its output {self.tree.label(output)} is also its source",
                    "move the source, or remove the link between it and the output folder",
                )


def _within_limit(want: Wanted, got: Obtained | ModelError) -> Obtained | ModelError:
    if isinstance(got, ModelError) or want.pool is not None:
        return got
    return size_error(want.snapshot.model, want.target, got.made) or got


def _changes(old_pools: list[Json] | None, description: Description) -> tuple[str, ...]:
    pools = description.sections["pools"]
    return () if old_pools is None else tuple(pool_changes(old_pools, pools))


def _snapshots_of(plan: Plan) -> list[Snapshot]:
    return [plan.snapshot, *plan.snapshot.by_target.values()]


def _first_description(
    plan: Plan, describe: Callable[[Snapshot], Description | ModelError]
) -> Description:
    """The model's own. If only `for` gives it the sizes that it needs, the first target's."""
    errors = []
    for found in map(describe, _snapshots_of(plan)):
        if isinstance(found, Description):
            return found
        errors.append(found)
    raise errors[0]


def _last_outputs(plan: Plan, products: set[str]) -> list[str]:
    last = plan.record["products"] if plan.record else {}
    return [output for name in products & last.keys() for output in last[name]["outputs"]]
