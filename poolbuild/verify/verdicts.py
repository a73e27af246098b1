"""Judging saved artifacts against their source."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from poolbuild.compiler.app.states import states_of
from poolbuild.compiler.compile import draft_request
from poolbuild.compiler.preparation import shared_options
from poolbuild.compiler.shared_work import SharedWork
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, Verdict, Verifying, VerifyJob
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.sources import SOURCES
from poolbuild.targets import QUANTIZED, TARGETS
from poolbuild.threads import in_parallel
from poolbuild.verify.inputs.series import model_calls, model_trials, pool_trials
from poolbuild.verify.inputs.trial import Runtimes, Trial
from poolbuild.verify.judge.judge import Judge
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.rounding.costs import costliest_layers, keep_fp32_line
from poolbuild.verify.rounding.simulation import simulation_of
from poolbuild.verify.rounding.source_levels import rounds_as_it_runs
from poolbuild.verify.rounding.tolerances import (
    POOL_TOLERANCES,
    TOLERANCES,
    Tolerances,
    with_winograd,
)
from poolbuild.verify.runtimes.lease import Lease
from poolbuild.verify.runtimes.runtime_process import Runtime
from poolbuild.writers.base import Draft

_SMALL_SOURCE_BYTES = 20_000_000
_CORE_ML, _LITERT = TARGETS["mlpackage"].runtime, TARGETS["tflite"].runtime
# By a target's runtime, the one that runs the same file on this machine's accelerators.
_ACCELERATED = {_LITERT: f"{_LITERT}_gpu"}
if sys.platform == "darwin":
    _ACCELERATED[_CORE_ML] = f"{_CORE_ML}_all_units"


def verify_artifacts(
    job: VerifyJob, report: Callable[[Verifying], None] = lambda progress: None
) -> tuple[Verdict, ...]:
    size = sum(file.path.stat().st_size for file in job.source.files.values())
    with closing(Lease()) as lease:
        # They start up while the source is read.
        whole = any(request.pool is None for request in job.requests)
        if whole and (module := SOURCES[job.source.format].runtime):
            lease.runtime(module)
        for request in job.requests:
            lease.runtime(_runtime_of(request))
        verdicts = _verdicts(job, lease.runtime, report)
        # A damaged file may leave a runtime unsound, and a large one leaves it holding memory.
        if size <= _SMALL_SOURCE_BYTES and all(verdict.passed for verdict in verdicts):
            lease.hand_back()
    return verdicts


def _verdicts(
    job: VerifyJob, runtimes: Runtimes, report: Callable[[Verifying], None]
) -> tuple[Verdict, ...]:
    work = SharedWork()
    model = work.model(job.source, job.read_options)
    verdicts: dict[ArtifactRequest, Verdict] = {}
    # Artifacts of the same graph share their trials, so the source is run once for each.
    groups: dict[object, list[ArtifactRequest]] = {}
    for request in job.requests:
        groups.setdefault((shared_options(request.options), request.pool), []).append(request)
    for requests in groups.values():
        shared, pool = shared_options(requests[0].options), requests[0].pool
        if pool is None and model.decoder:
            verdicts |= _of_a_decoder(job, requests, work, runtimes, report)
            continue
        # Drafting an artifact again gives the names of its tensors.
        drafts = {r: draft_request(job.source, job.read_options, r, work)[0] for r in requests}
        if pool is None and model.other_functions:
            verdicts |= _of_signatures(job, drafts, work, runtimes, report)
        else:
            verdicts |= _of_a_function(job, model, shared, drafts, runtimes, report)
    return tuple(verdicts[request] for request in job.requests)


def _of_a_function(
    job: VerifyJob,
    model: ParsedModel,
    shared: ArtifactOptions,
    drafts: Mapping[ArtifactRequest, Draft],
    runtimes: Runtimes,
    report: Callable[[Verifying], None],
    functions: Mapping[ArtifactRequest, str] | None = None,
) -> dict[ArtifactRequest, Verdict]:
    """`functions` has its name in each artifact, if it is not the default one."""
    pool, verdicts = next(iter(drafts)).pool, {}
    if pool is None:
        trials = model_trials(job, shared, model, runtimes)
    else:
        trials = pool_trials(job, model, pool)
    judges = {
        r: _judges(job, model, r, draft, runtimes, functions[r] if functions else None)
        for r, draft in drafts.items()
    }
    _hear(trials, list(chain(*judges.values())), report)
    states = states_of(model.graph(), shared) if pool is None else ()
    if states:
        report(Verifying("calls in a row"))
    calls = model_calls(job, shared, model, runtimes) if states else []
    for request, own in judges.items():
        verdict = _combined((partial(x.verdict, calls, states) for x in own), job.gpu)
        verdict = _with_costs(verdict, own[0], request, drafts[request])
        if pool is not None and not verdict.passed:
            verdict = verdict._replace(layer=model.pools[pool].layer.name)
        verdicts[request] = verdict
    return verdicts


def _of_signatures(
    job: VerifyJob,
    drafts: Mapping[ArtifactRequest, Draft],
    work: SharedWork,
    runtimes: Runtimes,
    report: Callable[[Verifying], None],
) -> dict[ArtifactRequest, Verdict]:
    """Each is judged as a model of its own. An artifact gets the worst of those verdicts."""
    from poolbuild.compiler.signatures import function_names, options_for_one

    whole, first = work.model(job.source, job.read_options), next(iter(drafts))
    states = work.program(job.source, job.read_options, first).states
    found: dict[ArtifactRequest, list[Verdict]] = {request: [] for request in drafts}
    for place, key in enumerate(each.function for each in whole.functions):
        own = job._replace(read_options=job.read_options._replace(signature=key))
        model = work.model(own.source, own.read_options)
        names = {r: function_names(whole, r.target)[place] for r in drafts if place}
        shared = options_for_one(model, shared_options(first.options), states)
        verdicts = _of_a_function(own, model, shared, drafts, runtimes, report, names)
        for request, verdict in verdicts.items():
            remark = "" if verdict.passed else f"that is in the signature {key!r}"
            found[request].append(_with_remark(verdict, remark))
    return {r: max(each, key=lambda x: (not x.passed, x.error or 0)) for r, each in found.items()}


def _runtime_of(request: ArtifactRequest) -> str:
    target = TARGETS[request.target]
    # MNN quantises as it runs only where the app asks it to save memory.
    is_narrow = target.is_dynamic(request.options)
    is_low = request.target == "mnn" and is_narrow and request.pool is None
    return f"{target.runtime}_low_memory" if is_low else target.runtime


def _limits(model: ParsedModel, request: ArtifactRequest, draft: Draft) -> Tolerances:
    target = TARGETS[request.target]
    if request.pool is not None:
        return POOL_TOLERANCES[target.precision(request.options)]
    precision = target.all_precisions(request.options)[0]
    if precision not in QUANTIZED and rounds_as_it_runs(model.graph()):
        precision = draft.precision if draft.precision in QUANTIZED else "int8"
        # The weights are the source's own, so four bits are given no more room than eight.
        return TOLERANCES["int8"]._replace(precision=precision)
    if precision == "fp32" and model.computes_in_half:
        # The source's own results have no more digits than that.
        precision = "fp16"
    limits = TOLERANCES[precision]
    return limits._replace(rounding=draft.rounding) if precision in QUANTIZED else limits


class _Bench(NamedTuple):
    """A runtime to judge an artifact in, and how."""

    runtime: Runtime
    limits: Tolerances
    sees_layers: bool = True
    is_slow: bool = False


def _benches(
    job: VerifyJob, model: ParsedModel, request: ArtifactRequest, draft: Draft, runtimes: Runtimes
) -> Iterator[_Bench]:
    """The processor, and an accelerator if that is wanted and there is one."""
    target, limits = TARGETS[request.target], _limits(model, request, draft)
    if request.target == "mnn":
        limits = with_winograd(limits, model.graph())
    is_slow = (request.target, sys.platform) == ("aimodel", "linux") and draft.precision != "fp32"
    limits = limits._replace(sums="in half") if is_slow else limits
    budget = request.options.max_error if request.pool is None else None
    own = limits.within(budget) if job.tolerance is None else limits.replaced_by(job.tolerance)
    yield _Bench(runtimes(_runtime_of(request)), own, is_slow=is_slow)
    if job.gpu and target.runtime in _ACCELERATED:
        # An accelerator computes and sums in half precision, whatever the file's is.
        table = TOLERANCES if request.pool is None else POOL_TOLERANCES
        limits = (table["fp16"] if limits.precision == "fp32" else limits)._replace(sums="in half")
        if target.runtime == _CORE_ML:
            limits = limits._replace(layer=limits.parts)
        runtime = runtimes(_ACCELERATED[target.runtime])
        # Exposing a tensor would stop an accelerator from merging the ops that it gets wrong.
        yield _Bench(runtime, limits.replaced_by(job.tolerance), sees_layers=False)


def _judges(
    job: VerifyJob,
    model: ParsedModel,
    request: ArtifactRequest,
    draft: Draft,
    runtimes: Runtimes,
    function: str | None,
) -> list[Judge]:
    return [
        Judge(
            Subject(request.path, draft, runtime, function),
            limits,
            sees_layers=sees and not function,
            is_slow=is_slow,
        )
        for runtime, limits, sees, is_slow in _benches(job, model, request, draft, runtimes)
    ]


def _of_a_decoder(
    job: VerifyJob,
    requests: Sequence[ArtifactRequest],
    work: SharedWork,
    runtimes: Runtimes,
    report: Callable[[Verifying], None],
) -> dict[ArtifactRequest, Verdict]:
    from poolbuild.verify.decoding.judge import DecoderJudge
    from poolbuild.verify.decoding.script import Script, source_script

    read = job.source, job.read_options
    model = work.model(*read)
    graph = work.prepared(*read, requests[0].options).graph

    def tell(stage: str) -> None:
        report(Verifying(stage))

    @cache
    def from_source(seed: int) -> tuple[Script, str]:
        tell("the source")
        return source_script(job, model, graph, runtimes, seed)

    source_runtime = from_source(0)[1]

    def judged(request: ArtifactRequest, draft: Draft, bench: _Bench) -> Verdict:
        program = work.program(*read, request)
        judge = DecoderJudge(request.path, draft, program, bench.runtime, bench.limits)
        # Elsewhere a cache is no port, so a single call can't be looked into.
        sees_layers = bench.sees_layers and request.target == "tflite"
        verdict = judge.verdict(
            lambda seed: from_source(seed)[0], tell, sees_layers=sees_layers, is_slow=bench.is_slow
        )
        return verdict._replace(source_runtime=source_runtime)

    verdicts = {}
    for request in requests:
        draft, _ = draft_request(*read, request, work)
        benches = _benches(job, model, request, draft, runtimes)
        verdicts[request] = _combined(
            (partial(judged, request, draft, x) for x in benches), job.gpu
        )
    return verdicts


def _with_costs(verdict: Verdict, judge: Judge, request: ArtifactRequest, draft: Draft) -> Verdict:
    trial = judge.agreement.worst
    layers = costliest_layers(trial, draft.rounding) if trial and not verdict.layer else ()
    if not layers:
        return verdict
    line = keep_fp32_line([*request.options.keep_fp32, *layers])
    remark = f"to undo the layers that cost most, worst first, set {line}"
    return _with_remark(verdict._replace(costliest_layers=layers), remark)


def _hear(
    trials: Iterable[Trial], judges: Sequence[Judge], report: Callable[[Verifying], None]
) -> None:
    told = None
    for number, trial in enumerate(trials, 1):
        if trial.place != told:
            report(Verifying(f"input {number}{(told := trial.place)}"))
        _hear_one(trial, judges)
        if all(judge.has_decided for judge in judges):
            break


def _hear_one(trial: Trial, judges: Sequence[Judge]) -> None:
    """The runtimes work side by side, and each runs one artifact at a time."""
    simulation = simulation_of(trial)

    def in_turn(runtime: Runtime) -> None:
        for judge in judges:
            if judge.runtime is runtime and not judge.has_decided:
                judge.hear(trial, simulation)

    runtimes = list(dict.fromkeys(judge.runtime for judge in judges))
    in_parallel(in_turn, runtimes, 1 if trial.lookups else os.cpu_count() or 1)


def _combined(judges: Iterator[Callable[[], Verdict]], gpu: bool) -> Verdict:
    """An artifact has one verdict, which passes only if it is right in each runtime."""
    first = next(judges)()
    if not first.passed or not gpu:
        return first
    if (on_an_accelerator := next(judges, None)) is None:
        return _with_remark(first, "not run on an accelerator: there is none for it here")
    second = on_an_accelerator()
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
