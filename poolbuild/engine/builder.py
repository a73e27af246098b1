"""Brings one stale model up to date."""

from __future__ import annotations

import json
import os
import time
from hashlib import sha256
from typing import NamedTuple

from poolbuild.engine.cache import entries
from poolbuild.engine.cache.local import LocalCache
from poolbuild.engine.differences import pool_changes
from poolbuild.engine.execute.executor import Cancelled
from poolbuild.engine.inputs.digests import artifact_digest
from poolbuild.engine.inputs.keys import artifact_key, description_key, pool_key
from poolbuild.engine.inputs.snapshot import SourceChanged
from poolbuild.engine.obtain import Obtained, Obtainer, SharedWork, Wanted
from poolbuild.engine.outcomes import as_model_error, result_of
from poolbuild.engine.outputs import manifest, paths
from poolbuild.engine.outputs.ledger import LastBuild, Product
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.plan import Plan, any_reads_samples, basis_with, plan_model
from poolbuild.engine.request import Request
from poolbuild.engine.unused_settings import check_unused_settings
from poolbuild.errors import ModelError
from poolbuild.jobs import CompileJob, Description, Json
from poolbuild.results import ModelResult, Status

_ATTEMPTS = 3


class Builder(NamedTuple):
    tree: Tree
    shared: SharedWork
    request: Request

    def run(self, plan: Plan) -> ModelResult:
        started = time.perf_counter()
        try:
            result = self._forecast(plan) if self.request.dry_run else self._build_steady(plan)
        except Cancelled:
            raise
        except Exception as error:
            result = result_of(plan, self.tree, "failed", {}, {}).failing(as_model_error(error))
        return result._replace(seconds=time.perf_counter() - started)

    def look_ahead(self, plans: list[Plan]) -> None:
        """Ask for all models' entries at once, and then for their files, as a remote is far."""
        cache, pools_only = self.shared.cache, self.request.pools_only
        if self.request.force or isinstance(cache, LocalCache):
            return
        cache.expect(description_key(plan.snapshot, pools_only=pools_only) for plan in plans)
        wants: dict[str, Wanted] = {}
        for plan in plans:
            description = self._cached_description(plan) if pools_only else None
            own = self._wants(plan, description) if description or not pools_only else {}
            cache.expect(want.key for want in own.values())
            wants |= own
        for output, want in wants.items():
            made = entries.recall_artifact(cache, want.key)
            if made and artifact_digest(made.files) != self.tree.digest(output):
                cache.expect(files=made.files)

    def is_cached(self, plan: Plan) -> bool:
        description = self._cached_description(plan)
        return description is not None and all(
            entries.recall_artifact(self.shared.cache, want.key)
            for want in self._wants(plan, description).values()
        )

    def _forecast(self, plan: Plan) -> ModelResult:
        status: Status = "restored" if self.is_cached(plan) else "built"
        result = result_of(plan, self.tree, status, plan.kept, {})
        if not (self.request.explain and (old_pools := self._old_pools(plan)) is not None):
            return result
        job = CompileJob(plan.snapshot.source(), plan.snapshot.model.settings.read_options)
        description = self._cached_description(plan) or self.shared.executor.run(job).description
        return result._replace(
            changes=tuple(pool_changes(old_pools, description.sections["pools"]))
        )

    def _build_steady(self, plan: Plan) -> ModelResult:
        for _ in range(_ATTEMPTS):
            try:
                with self.tree.staging() as staging:
                    return self._build(plan, staging)
            except SourceChanged:
                plan = plan_model(plan.snapshot.model, self.tree, self.request)
        raise ModelError("its files keep changing", "build again once they are written")

    def _build(self, plan: Plan, staging: str) -> ModelResult:
        snapshot, pools_only = plan.snapshot, self.request.pools_only
        obtainer = Obtainer(self.shared, snapshot, staging, pools_only=pools_only)
        wants = {
            output: want._replace(present=self.tree.digest(output))
            for output, want in self._wants(
                plan, obtainer.describe() if pools_only else None
            ).items()
        }
        self._refuse_to_overwrite_sources(plan, wants)
        obtained = dict(zip(wants, obtainer.obtain(list(wants.values())), strict=True))
        errors = {out: got for out, got in obtained.items() if isinstance(got, ModelError)}
        new = {out: got for out, got in obtained.items() if isinstance(got, Obtained)}
        faulted = {wants[output].target for output in errors}
        refused = faulted - {wants[output].target for output in new}
        served = [target for target in map(paths.target_of, plan.wanted) if target not in refused]
        if not served:
            return result_of(plan, self.tree, "failed", {}, {}).failing(*errors.values())

        key = artifact_key(snapshot, served[0], pools_only=pools_only)
        description = obtainer.describe(Wanted(key, served[0]))
        if not pools_only:
            check_unused_settings(snapshot, description)
        products = dict(plan.kept)
        for target in set(plan.missing_targets) - refused:
            own = {
                out: (want, new.get(out)) for out, want in wants.items() if want.target == target
            }
            name = paths.product_name(target, pools_only=pools_only)
            products[name] = self._product(plan, description, target, own)
        old_pools = self._old_pools(plan)
        warnings = self._publish(plan, description, products, new, list(errors), staging)

        statuses: dict[str, Status] = {
            output: "built" if got.was_converted else "restored" for output, got in new.items()
        }
        status: Status = "built" if obtainer.ran_compiler else "restored"
        result = result_of(plan, self.tree, status, products, statuses)
        changes = (
            () if old_pools is None else pool_changes(old_pools, description.sections["pools"])
        )
        result = result._replace(warnings=(*result.warnings, *warnings), changes=tuple(changes))
        return result.failing(*errors.values()) if errors else result

    def _wants(self, plan: Plan, description: Description | None) -> dict[str, Wanted]:
        """By output. Only pools need the description."""
        snapshot, model = plan.snapshot, plan.snapshot.model
        wants = {}
        for target in plan.missing_targets:
            if description is None or not self.request.pools_only:
                want = Wanted(artifact_key(snapshot, target), target)
                wants[paths.whole_output(model.stem, target)] = want
                continue
            names = (pool["name"] for pool in description.sections["pools"])
            for index, output in enumerate(paths.pool_outputs(model.stem, names, target)):
                key = pool_key(description.pool_digests[index], model.settings.options, target)
                wants[output] = Wanted(key, target, index)
        return wants

    def _product(
        self,
        plan: Plan,
        description: Description,
        target: str,
        own: dict[str, tuple[Wanted, Obtained | None]],
    ) -> Product:
        outputs, artifacts, lowering = {}, [], list[tuple[str, ...]]()
        warnings = list(description.warnings)
        for output, (want, got) in own.items():
            if got is None:
                lowering.append(())
                continue
            outputs[output] = artifact_digest(got.made.files)
            artifact: Json = {"target": target, "path": output, "sha256": outputs[output]}
            if want.pool is not None:
                artifact["pool"] = description.sections["pools"][want.pool]["name"]
            artifact["bytes"] = sum(file.size for file in got.made.files)
            artifact["precision"] = plan.snapshot.model.settings.options_for(target).precision
            artifacts.append({**artifact, "inputs": got.made.inputs, "outputs": got.made.outputs})
            lowering += got.made.lowering
            warnings += got.made.warnings
        return Product(
            key=artifact_key(plan.snapshot, target, pools_only=self.request.pools_only),
            outputs=outputs,
            warnings=list(dict.fromkeys(warnings)),
            details=json.dumps({"artifacts": artifacts, "lowering": lowering}),
            is_partial=len(outputs) < len(own),
        )

    def _publish(
        self,
        plan: Plan,
        description: Description,
        products: dict[str, Product],
        new: dict[str, Obtained],
        failed: list[str],
        staging: str,
    ) -> list[str]:
        model = plan.snapshot.model
        text = manifest.render(self._manifest(plan, description, products)).encode()
        with open(f"{staging}/manifest", "wb") as file:
            file.write(text)
        staged: dict[str, tuple[str | None, str]] = {
            output: (new[output].staged if output in new else None, digest)
            for product in products.values()
            for output, digest in product["outputs"].items()
        }
        manifest_output, digest = model.stem + paths.MANIFEST_SUFFIX, sha256(text).hexdigest()
        staged[manifest_output] = (f"{staging}/manifest", digest)
        warnings = self.tree.publish(model.stem, staged)
        # What failed keeps its last good artifact.
        warnings += self.tree.keep_only(model.stem, [*staged, *failed])
        self.tree.ledger.records[model.stem] = LastBuild(
            model=model.name,
            basis=basis_with(plan, products),
            configured=list(model.settings.targets),
            products=products,
            manifest=digest,
        )
        return warnings

    def _manifest(self, plan: Plan, description: Description, products: dict[str, Product]) -> Json:
        artifacts, lowerings = [], dict[str, list[list[str]]]()
        # Whole artifacts come first, and theirs is the lowering that is shown.
        for name in sorted(products, key=lambda name: (name != paths.target_of(name), name)):
            details = json.loads(products[name]["details"])
            lowerings.setdefault(paths.target_of(name), details["lowering"])
            artifacts += [
                {**each, "path": self.tree.label(each["path"])} for each in details["artifacts"]
            ]
        is_sampled = any_reads_samples(plan.snapshot.model, products)
        snapshot = plan.snapshot if is_sampled else plan.snapshot._replace(samples={})
        return {**manifest.describe(snapshot, description, lowerings), "artifacts": artifacts}

    def _cached_description(self, plan: Plan) -> Description | None:
        key = description_key(plan.snapshot, pools_only=self.request.pools_only)
        return None if self.request.force else entries.recall_description(self.shared.cache, key)

    def _old_pools(self, plan: Plan) -> list[Json] | None:
        """The pools of the last build, if they may have changed."""
        if plan.record is None or plan.record["basis"] == plan.basis:
            return None
        path = self.tree.path(plan.snapshot.model.stem + paths.MANIFEST_SUFFIX)
        old = manifest.read_manifest(path)
        return old["pools"] if old else None

    def _refuse_to_overwrite_sources(self, plan: Plan, wants: dict[str, Wanted]) -> None:
        for output in [output for output, want in wants.items() if want.present]:
            present = os.lstat(self.tree.path(output))
            sources = plan.snapshot.every_file.values()
            if any(os.path.samestat(present, file.status) for file in sources):
                raise ModelError(
                    f"its output {self.tree.label(output)} is also its source",
                    "move the source, or remove the link between it and the output folder",
                )
