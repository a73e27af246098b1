"""Judging saved artifacts against their source."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import chain

from poolbuild.compiler.compile import draft_request
from poolbuild.compiler.preparation import shared_options
from poolbuild.compiler.shared_work import SharedWork
from poolbuild.jobs import ArtifactRequest, Verdict, VerifyJob
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.targets import QUANTIZED, TARGETS
from poolbuild.verify.inputs.series import model_trials, pool_trials
from poolbuild.verify.inputs.trial import Runtimes, Trial
from poolbuild.verify.judge.judge import Judge
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.rounding.costs import costliest_layers, keep_fp32_line
from poolbuild.verify.rounding.simulation import Simulation
from poolbuild.verify.rounding.source_levels import rounds_as_it_runs
from poolbuild.verify.rounding.tolerances import POOL_TOLERANCES, TOLERANCES, Tolerances
from poolbuild.verify.runtimes.lease import Lease
from poolbuild.writers.base import Draft

_SMALL_SOURCE_BYTES = 20_000_000
_CORE_ML, _LITERT = TARGETS["mlpackage"].runtime, TARGETS["tflite"].runtime
# By a target's runtime, the one that runs the same file on this machine's accelerators.
_ACCELERATED = {_LITERT: f"{_LITERT}_gpu"}
if sys.platform == "darwin":
    _ACCELERATED[_CORE_ML] = f"{_CORE_ML}_all_units"


def verify_artifacts(job: VerifyJob) -> tuple[Verdict, ...]:
    size = sum(file.path.stat().st_size for file in job.source.files.values())
    with closing(Lease()) as lease:
        verdicts = _verdicts(job, lease.runtime)
        # A damaged file may leave a runtime unsound, and a large one leaves it holding memory.
        if size <= _SMALL_SOURCE_BYTES and all(verdict.passed for verdict in verdicts):
            lease.hand_back()
    return verdicts


def _verdicts(job: VerifyJob, runtimes: Runtimes) -> tuple[Verdict, ...]:
    work = SharedWork()
    model = work.model(job.source, job.read_options)
    verdicts: dict[ArtifactRequest, Verdict] = {}
    # Artifacts of the same graph share their trials, so the source is run once for each.
    groups: dict[object, list[ArtifactRequest]] = {}
    for request in job.requests:
        groups.setdefault((shared_options(request.options), request.pool), []).append(request)
    for requests in groups.values():
        shared, pool = shared_options(requests[0].options), requests[0].pool
        if pool is None:
            trials = model_trials(job, shared, model, runtimes)
        else:
            trials = pool_trials(job, model, pool)
        # Drafting an artifact again gives the names of its tensors.
        drafts = {r: draft_request(job.source, job.read_options, r, work)[0] for r in requests}
        judges = {r: _judges(job, model, r, draft, runtimes) for r, draft in drafts.items()}
        _hear(trials, list(chain(*judges.values())))
        for request, own in judges.items():
            verdict = _with_costs(_combined(own, job.gpu), own[0], request, drafts[request])
            if pool is not None and not verdict.passed:
                verdict = verdict._replace(layer=model.pools[pool].layer.name)
            verdicts[request] = verdict
    return tuple(verdicts[request] for request in job.requests)


def _limits(model: ParsedModel, request: ArtifactRequest, draft: Draft) -> Tolerances:
    precision = TARGETS[request.target].precision(request.options)
    if request.pool is not None:
        return POOL_TOLERANCES[precision]
    if precision not in QUANTIZED and rounds_as_it_runs(model.graph()):
        precision = draft.precision if draft.precision in QUANTIZED else "int8"
        # The weights are the source's own, so four bits are given no more room than eight.
        return TOLERANCES["int8"]._replace(precision=precision)
    limits = TOLERANCES[precision]
    return limits._replace(rounding=draft.rounding) if precision in QUANTIZED else limits


def _judges(
    job: VerifyJob, model: ParsedModel, request: ArtifactRequest, draft: Draft, runtimes: Runtimes
) -> list[Judge]:
    """One for the processor, and one for an accelerator if that is wanted and there is one."""
    target, limits = TARGETS[request.target], _limits(model, request, draft)
    # MNN quantises as it runs only where the app asks it to save memory.
    is_low = request.target == "mnn" and draft.precision in ("int8-dynamic", "int4")
    runtime = runtimes(f"{target.runtime}_low_memory" if is_low else target.runtime)
    subject = Subject(request.path, draft, runtime)
    judges = [Judge(subject, limits.replaced_by(job.tolerance))]
    if job.gpu and target.runtime in _ACCELERATED:
        if target.runtime == _CORE_ML:
            # Apple's GPU and Neural Engine may compute and sum in half precision, for any file.
            table = TOLERANCES if request.pool is None else POOL_TOLERANCES
            limits = table["fp16"] if limits.precision == "fp32" else limits
            limits = limits._replace(layer=limits.parts)
        subject = Subject(request.path, draft, runtimes(_ACCELERATED[target.runtime]))
        # Exposing a tensor would stop an accelerator from merging the ops that it gets wrong.
        judges.append(Judge(subject, limits.replaced_by(job.tolerance), sees_layers=False))
    return judges


def _with_costs(verdict: Verdict, judge: Judge, request: ArtifactRequest, draft: Draft) -> Verdict:
    trial = judge.agreement.worst
    layers = costliest_layers(trial, draft.rounding) if trial and not verdict.layer else ()
    if not layers:
        return verdict
    line = keep_fp32_line([*request.options.keep_fp32, *layers])
    remark = f"to undo the layers that cost most, worst first, set {line}"
    return _with_remark(verdict._replace(costliest_layers=layers), remark)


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
