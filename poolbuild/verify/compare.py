"""Judging saved artifacts against their source."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import chain

from poolbuild.compiler.drafting import draft_artifact
from poolbuild.compiler.preparation import prepare, samples_of, shared_options
from poolbuild.compiler.reading import read_source
from poolbuild.compiler.single_pool import pool_graph, pool_options
from poolbuild.jobs import ArtifactRequest, Verdict, VerifyJob
from poolbuild.targets import TARGETS
from poolbuild.verify.choosing import model_trials, pool_trials
from poolbuild.verify.isolation import Runtime
from poolbuild.verify.judging import Judge
from poolbuild.verify.rounding import Simulation
from poolbuild.verify.subject import Subject
from poolbuild.verify.tolerances import POOL_TOLERANCES, TOLERANCES
from poolbuild.verify.trials import Runtimes, Trial
from poolbuild.writers.base import Draft

_CORE_ML, _LITERT = TARGETS["mlpackage"].runtime, TARGETS["tflite"].runtime
# By a target's runtime, the one that runs the same file on this machine's accelerators.
_ACCELERATED = {_LITERT: f"{_LITERT}_gpu"}
if sys.platform == "darwin":
    _ACCELERATED[_CORE_ML] = f"{_CORE_ML}_all_units"


def verify_artifacts(job: VerifyJob) -> tuple[Verdict, ...]:
    model = read_source(job.source, job.read_options)
    verdicts: dict[ArtifactRequest, Verdict] = {}
    with ExitStack() as stack:
        runtimes = cache(lambda module: stack.enter_context(Runtime(module)))
        # Artifacts of the same graph share their trials, so the source is run once for each.
        groups: dict[object, list[ArtifactRequest]] = {}
        for request in job.requests:
            groups.setdefault((shared_options(request.options), request.pool), []).append(request)
        for requests in groups.values():
            shared, pool = shared_options(requests[0].options), requests[0].pool
            if pool is None:
                graph = prepare(model.graph(), model, job.source, shared, [])
                trials = model_trials(job, shared, model, runtimes)
            else:
                graph, trials = pool_graph(model.pools[pool]), pool_trials(job, model, pool)
            judges = {}
            for request in requests:
                options = request.options if pool is None else pool_options(request.options)
                # Drafting it again gives the names of the artifact's tensors.
                samples = samples_of(model, job.source, options) if pool is None else ()
                draft = draft_artifact(graph, request.target, options, samples)
                judges[request] = _judges(job, request, draft, runtimes)
            _hear(trials, list(chain(*judges.values())))
            for request, own in judges.items():
                verdict = _combined(own, job.gpu)
                if pool is not None and not verdict.passed:
                    verdict = verdict._replace(layer=model.pools[pool].layer.name)
                verdicts[request] = verdict
    return tuple(verdicts[request] for request in job.requests)


def _judges(
    job: VerifyJob, request: ArtifactRequest, draft: Draft, runtimes: Runtimes
) -> list[Judge]:
    """One for the processor, and one for an accelerator if that is wanted and there is one."""
    target = TARGETS[request.target]
    table = TOLERANCES if request.pool is None else POOL_TOLERANCES
    limits = table[target.precision(request.options.precision)]
    subject = Subject(request.path, draft, runtimes(target.runtime))
    judges = [Judge(subject, limits.replaced_by(job.tolerance))]
    if job.gpu and target.runtime in _ACCELERATED:
        if target.runtime == _CORE_ML:
            # Apple's GPU and Neural Engine may compute and sum in half precision, for any file.
            limits = table["fp16"] if limits.precision == "fp32" else limits
            limits = limits._replace(layer=limits.parts)
        subject = Subject(request.path, draft, runtimes(_ACCELERATED[target.runtime]))
        # Exposing a tensor would stop an accelerator from merging the ops that it gets wrong.
        judges.append(Judge(subject, limits.replaced_by(job.tolerance), sees_layers=False))
    return judges


def _hear(trials: Iterable[Trial], judges: Sequence[Judge]) -> None:
    for trial in trials:
        inputs = {
            p.node: trial.source_feeds[p.name].astype(p.node.dtype) for p in trial.graph.inputs
        }
        simulation = Simulation(trial.graph, [port.node for port in trial.graph.outputs], inputs)
        for judge in judges:
            if not judge.has_decided:
                judge.hear(trial, simulation)
        if all(judge.has_decided for judge in judges):
            break


def _combined(judges: Sequence[Judge], gpu: bool) -> Verdict:
    """An artifact has one verdict, which passes only if it is right in each runtime."""
    first = judges[0].verdict()
    if not first.passed or not gpu:
        return first
    if len(judges) == 1:
        return _with_remark(first, "not run on an accelerator: there is none for it here")
    second = judges[1].verdict()
    if not second.passed:
        return _with_remark(second, f"it is right in {first.artifact_runtime}")
    if second.error is None:
        return _with_remark(first, second.detail)
    return first._replace(
        artifact_runtime=f"{first.artifact_runtime} and {second.artifact_runtime}",
        error=max(first.error or 0, second.error),
        tolerance=max(first.tolerance, second.tolerance),
    )


def _with_remark(verdict: Verdict, remark: str) -> Verdict:
    return verdict._replace(detail="; ".join(filter(None, [verdict.detail, remark])))
