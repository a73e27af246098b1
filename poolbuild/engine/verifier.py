"""Verifies a model's saved artifacts. A pass is cached, so the same bytes are run only once."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from poolbuild.engine.cache.entries import recall_ranges, store_error
from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.cache.statistics import StatisticsFiles
from poolbuild.engine.execute.executor import Cancelled, Executor
from poolbuild.engine.inputs.keys import calibration_key, error_key, samples_key, verdict_key
from poolbuild.engine.inputs.snapshot import FileState, Snapshot, SourceChanged
from poolbuild.engine.outcomes import as_model_error
from poolbuild.engine.outputs.paths import target_of
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.plan import Plan
from poolbuild.errors import ModelError
from poolbuild.jobs import ArtifactRequest, Digest, Key, Verdict, VerifyJob
from poolbuild.results import ModelResult, Verification
from poolbuild.targets import TARGETS


class _Trial(NamedTuple):
    """One saved artifact to verify, and the key under which its pass is cached."""

    output: str
    request: ArtifactRequest
    digest: Digest | None
    is_as_built: bool
    key: Key


class Verifier(NamedTuple):
    """Has a worker verify the artifacts that have no cached pass."""

    tree: Tree
    cache: Cache
    executor: Executor
    inputs: FileState | None
    force: bool
    gpu: bool
    # Is told a model's name, and what its verifying has come to.
    on_stage: Callable[[str, str], None]

    def is_cached(self, plan: Plan) -> bool:
        return all(self._recall(trial) for trial in self._trials(plan))

    def run(self, plan: Plan, result: ModelResult) -> list[ModelResult]:
        """Judges the products that the plan wants and keeps."""
        started = time.perf_counter()
        try:
            result = self._verify(plan, result)
        except Cancelled:
            raise
        except SourceChanged:
            result = result.failing(ModelError("a file changed while it was verified", "run again"))
        except Exception as error:
            result = result.failing(as_model_error(error))
        return [result._replace(seconds=result.seconds + time.perf_counter() - started)]

    def _verify(self, plan: Plan, result: ModelResult) -> ModelResult:
        trials = self._trials(plan)
        recalled = {trial: verdict for trial in trials if (verdict := self._recall(trial))}
        verdicts = dict(recalled)
        for snapshot in (plan.snapshot, *plan.snapshot.by_target.values()):
            own = (x for x in trials if plan.snapshot.for_target(x.request.target) is snapshot)
            verdicts |= self._judge(snapshot, [each for each in own if each not in recalled])
        for trial in trials:
            label, verdict = self.tree.label(trial.output), verdicts[trial]
            verification = Verification(
                trial.request.target, label, **verdict._asdict(), cached=trial in recalled
            )
            result = result._replace(verifications=(*result.verifications, verification))
            modified = f"{label} was modified since it was built; a build restores it"
            if not verdict.passed:
                remedy = "" if trial.is_as_built else modified
                is_known = not verdict.detail.startswith("inconclusive")
                fault = "doesn't match its source" if is_known else "can't be verified"
                cause = f"{label} {fault}: {verification}"
                result = result.failing(ModelError(cause, remedy))
            elif not trial.is_as_built:
                result = result._replace(warnings=(*result.warnings, modified))
        return result

    def _judge(self, snapshot: Snapshot, trials: list[_Trial]) -> dict[_Trial, Verdict]:
        if not trials:
            return {}
        inputs = self.inputs.to_source_file() if self.inputs else None
        source, settings = snapshot.source(with_samples=True), snapshot.model.settings
        with tempfile.TemporaryDirectory(prefix="poolbuild-") as folder:
            statistics = StatisticsFiles(self.cache, folder, lambda _: True)
            requests = tuple(self._calibrated(x.request, snapshot, statistics) for x in trials)
            job = VerifyJob(
                source, settings.read_options, requests, inputs, settings.tolerance, self.gpu
            )
            found = self.executor.run(job, lambda x: self.on_stage(snapshot.model.name, x.stage))
        verdicts = dict(zip(trials, found, strict=True))
        snapshot.confirm()
        if self.inputs and not self.inputs.is_unchanged():
            raise SourceChanged
        for trial, verdict in verdicts.items():
            if verdict.passed and not self.gpu and self.tree.digest(trial.output) == trial.digest:
                self.cache.put(trial.key, verdict._asdict(), {})
                store_error(self.cache, error_key(str(trial.digest)), verdict.error)
        return verdicts

    def _calibrated(
        self, request: ArtifactRequest, snapshot: Snapshot, statistics: StatisticsFiles
    ) -> ArtifactRequest:
        if request.pool is not None:
            return request
        request = request._replace(statistics=statistics.path_for(snapshot, request.target))
        if not TARGETS[request.target].is_calibrated(request.options):
            return request
        return request._replace(ranges=recall_ranges(self.cache, calibration_key(snapshot)))

    def _trials(self, plan: Plan) -> list[_Trial]:
        trials = []
        for name in plan.wanted:
            product, target = plan.kept.get(name), target_of(name)
            if product is None:
                continue
            snapshot = plan.snapshot.for_target(target)
            settings, samples = (
                snapshot.model.settings,
                samples_key(snapshot) if snapshot.samples else None,
            )
            for index, (output, built) in enumerate(product["outputs"].items()):
                request = ArtifactRequest(
                    target,
                    Path(self.tree.path(output)),
                    snapshot.options_for(target),
                    None if name == target else index,
                )
                digest = self.tree.digest(output)
                inputs = self.inputs.sha256 if self.inputs else samples if name == target else None
                key = verdict_key(product["key"], request.pool, digest, inputs, settings.tolerance)
                trials.append(_Trial(output, request, digest, digest == built, key))
        return trials

    def _recall(self, trial: _Trial) -> Verdict | None:
        # No key could cover the GPU and its driver. A modified artifact is news on every run.
        may_recall = trial.is_as_built and not (self.force or self.gpu)
        entry = self.cache.get(trial.key) if may_recall else None
        if not entry:
            return None
        return Verdict(**entry)._replace(costliest_layers=tuple(entry["costliest_layers"]))
