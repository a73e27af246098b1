"""Judging saved artifacts against their source."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

from poolbuild.compiler.drafting import draft_artifact
from poolbuild.compiler.preparation import prepare, shared_options
from poolbuild.compiler.single_pool import pool_graph, pool_options
from poolbuild.jobs import Verdict, VerifyJob
from poolbuild.readers.dispatch import read_model
from poolbuild.targets import TARGETS
from poolbuild.verify.distance import relative_error
from poolbuild.verify.isolation import Runtime, RuntimeFailedError
from poolbuild.verify.samples import Feeds
from poolbuild.verify.tracing import Subject, first_wrong_layer, first_wrong_pool
from poolbuild.verify.trials import Trial, model_trials, pool_trials


class _Tolerances(NamedTuple):
    outputs: float
    # One layer, on the artifact's own inputs to it. A pool has no weights to round.
    layer: float
    pool: float


_TOLERANCES = {
    "fp32": _Tolerances(1e-3, 1e-3, 1e-3),
    "fp16": _Tolerances(0.1, 1e-2, 1e-2),
    "int8": _Tolerances(0.25, 5e-2, 1e-2),
}


def verify_artifacts(job: VerifyJob) -> tuple[Verdict, ...]:
    model = read_model(job.source, job.read_options)
    with ExitStack() as stack:
        runtimes = cache(lambda module: stack.enter_context(Runtime(module)))
        whole = cache(lambda options: prepare(model.graph(), model, job.source, options, []))
        trials = cache(lambda options: list(model_trials(job, options, model, runtimes)))
        verdicts = []
        for target, path, options, pool in job.requests:
            runtime, precision = (
                runtimes(TARGETS[target].runtime),
                TARGETS[target].precision(options.precision),
            )
            # Drafting it again gives the names of the artifact's tensors.
            if pool is None:
                shared = shared_options(options)
                subject = Subject(path, draft_artifact(whole(shared), target, options), runtime)
                verdicts.append(_judge(subject, trials(shared), runtime, precision))
                continue
            draft = draft_artifact(pool_graph(model.pools[pool]), target, pool_options(options))
            tried = list(pool_trials(job, model, pool))
            precision = "fp16" if precision == "int8" else precision
            verdict = _judge(
                Subject(path, draft, runtime), tried, runtime, precision, single_layer=True
            )
            name = None if verdict.passed else model.pools[pool].layer.name
            verdicts.append(verdict._replace(layer=name))
    return tuple(verdicts)


def _judge(
    subject: Subject,
    trials: Sequence[Trial],
    runtime: Runtime,
    precision: str,
    *,
    single_layer: bool = False,
) -> Verdict:
    limits = _TOLERANCES[precision]
    tolerance = limits.pool if single_layer else limits.outputs
    try:
        verdict = Verdict(True, trials[0].runtime, runtime.name(), 0.0, tolerance)
    except RuntimeFailedError as error:
        return Verdict(False, trials[0].runtime, "no runtime", None, tolerance, None, str(error))
    for trial in trials:
        sizes = ", ".join(str(list(x.shape)) for x in trial.feeds.values())
        where = f" at {sizes}" if len(trials) > 1 else ""
        failed = verdict._replace(passed=False, source_runtime=trial.runtime)
        try:
            actual = subject.outputs(trial)
        except RuntimeFailedError as error:
            return _traced(
                failed._replace(error=None, detail=f"it didn't run{where}: {error}"),
                subject,
                trial,
                limits,
            )
        distance, name = max((relative_error(actual[n], x), n) for n, x in trial.expected.items())
        if distance > tolerance:
            detail = _mismatch(name, actual, trial.expected) + where
            shown = distance if math.isfinite(distance) else None
            return _traced(failed._replace(error=shown, detail=detail), subject, trial, limits)
        verdict = verdict._replace(error=max(verdict.error or 0, distance))
        try:
            wrong = first_wrong_pool(subject, trial, limits.pool)
            if not wrong and distance > limits.layer:
                # More than one layer's rounding is allowed only if it has built up from many.
                wrong = first_wrong_layer(subject, trial, limits.layer)
        except RuntimeFailedError:
            # The outputs are right, and this runtime won't show what lies between.
            wrong = None
        if wrong:
            detail = f"the outputs are close{where}, but this layer is off by {wrong.error:.2g}"
            return failed._replace(error=distance, layer=wrong.layer.name, detail=detail)
        if precision == "int8":
            verdict = verdict._replace(detail=_cost_of_int8(actual, trial.expected))
    return verdict._replace(
        detail=verdict.detail or (f"at {len(trials)} sizes" if len(trials) > 1 else "")
    )


def _mismatch(name: str, actual: Feeds, expected: Feeds) -> str:
    if actual[name].shape != expected[name].shape and expected[name].ndim:
        return f"output {name!r} is {list(actual[name].shape)}, not {list(expected[name].shape)}"
    return f"output {name!r} differs"


def _traced(verdict: Verdict, subject: Subject, trial: Trial, limits: _Tolerances) -> Verdict:
    wrong = first_wrong_layer(subject, trial, limits.layer)
    if wrong:
        return verdict._replace(layer=wrong.layer.name)
    if verdict.error is None or not subject.inner:
        return verdict
    remedy = 'no one layer is wrong, but rounding builds up: try keep-fp32 or precision = "fp32"'
    return verdict._replace(detail=f"{verdict.detail}; {remedy}")


def _cost_of_int8(actual: Feeds, expected: Feeds) -> str:
    name, wanted = next(iter(expected.items()))
    error = relative_error(actual[name], wanted)
    cost = f"int8 moves {name!r} by up to {error:.1%} of its largest value"
    if wanted.ndim < 2 or wanted.shape[1] < 2 or wanted.size != wanted.shape[0] * wanted.shape[1]:
        return cost
    same = int((actual[name].argmax(1) == wanted.argmax(1)).sum())
    return f"{cost}; the top class is the same for {same} of {len(wanted)} inputs"
