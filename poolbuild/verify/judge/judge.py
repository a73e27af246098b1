"""Judging one artifact in one runtime, trial by trial."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from poolbuild.errors import ModelError
from poolbuild.ir.distance import Gap, Part, is_same_shape
from poolbuild.ir.graph import Port
from poolbuild.ir.nodes import Node
from poolbuild.ir.program import State
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Verdict
from poolbuild.targets import QUANTIZED
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial import REFERENCE, Trial
from poolbuild.verify.judge.agreement import Agreement
from poolbuild.verify.judge.choices import after, choices_in, replay
from poolbuild.verify.judge.conditioning import is_ill_conditioned
from poolbuild.verify.judge.divergence import Divergence, Inspector, non_numbers
from poolbuild.verify.judge.drift import over_many_calls
from poolbuild.verify.judge.effort import ALL, NONE, Effort, Scope
from poolbuild.verify.judge.findings import Findings
from poolbuild.verify.judge.noise import (
    noisy_nodes,
    on_the_artifacts_draws,
    unlike_in_loudness,
    wrong_draws,
)
from poolbuild.verify.judge.ration import Ration
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.rounding.disturbance import format_of
from poolbuild.verify.rounding.simulation import Simulation, simulation_of
from poolbuild.verify.rounding.source_levels import comparable
from poolbuild.verify.rounding.tolerances import Tolerances
from poolbuild.verify.runtimes.runtime_process import Runtime, RuntimeFailedError, UnsuitedError

_RAISE_PRECISION = 'try keep-fp32 or precision = "fp32"'


class _Inside(NamedTuple):
    """What a look at the layers found."""

    wrong: Divergence | None
    # Whether the runtime lets layers be judged.
    is_open: bool
    # If every layer is right, the outputs that they lead to.
    outputs: Feeds


class Judge:
    """Give it each trial with `hear`, until it `has_decided`, and then ask for its `verdict`."""

    def __init__(
        self,
        subject: Subject,
        limits: Tolerances,
        *,
        sees_layers: bool = True,
        is_slow: bool = False,
    ) -> None:
        self._subject, self._limits, self._sees_layers = subject, limits, sees_layers
        self._is_slow = is_slow
        self._decision: Verdict | None = None
        # Where layers are judged, they are traced with plain sums.
        self._inspector = Inspector(subject, limits._replace(sums="") if sees_layers else limits)
        self._effort, self._has_judged_draws = Effort(limits), False
        self._findings, self._ration = Findings(limits), Ration(is_slow=is_slow)
        self._source_runtime, self._runtime = "", ""
        self.agreement = Agreement(keeps_worst=bool(limits.rounding.bits))

    @property
    def has_decided(self) -> bool:
        return self._decision is not None

    @property
    def runtime(self) -> Runtime:
        return self._subject.runtime

    def hear(self, trial: Trial, simulation: Simulation) -> None:
        """`simulation` runs the whole source on the trial's inputs, and judges may share it."""
        if trial.expected and not self._source_runtime:
            self._source_runtime = trial.runtime
        try:
            self._runtime = self._runtime or self._subject.runtime.name()
        except RuntimeFailedError as error:
            self._runtime = "no runtime"
            self._decision = self._failure(trial, None, str(error))
            return
        self._findings.note_trial(trial)
        if trial.expected:
            self._decision = self._judge_trial(trial, simulation)
        elif self._sees_layers:
            self._findings.remark(trial.remark)
            if wrong := self._look_inside(trial, Scope(trial.lookups or None)).wrong:
                self._decision = self._failure_inside(trial, self._findings.error, wrong)
        self._subject.forget()

    def verdict(self, calls: Sequence[Trial] = (), states: Sequence[State] = ()) -> Verdict:
        """For a model with `states`, `calls` are the source's in a row."""
        verdict, agreement = self._decision or self._on_all_trials(), self.agreement
        verdict = over_many_calls(verdict, self._subject, calls, states, is_slow=self._is_slow)
        figures = self._figures() if self._limits.precision in QUANTIZED else []
        return verdict._replace(
            detail="; ".join(filter(None, [verdict.detail, *figures])),
            cosine=agreement.cosine,
            top_class_agreement=agreement.top_class,
        )

    def _on_all_trials(self) -> Verdict:
        owed = self._ration.owed()
        if owed and (failure := self._judge_trial(owed, simulation_of(owed))):
            return failure
        if self._ration.has_spared:
            self._findings.remark("some inputs ran only in a copy whose products sum in fp32")
        shortfall, error = self._findings.shortfall(), self._findings.error
        if shortfall and shortfall.trial:
            return self._traced(shortfall.trial, error, shortfall.detail)
        detail = shortfall.detail if shortfall else self._findings.summary()
        return self._verdict(not shortfall, error, detail)

    def _judge_trial(self, trial: Trial, simulation: Simulation) -> Verdict | None:
        noisy, as_shipped = noisy_nodes(self._subject, trial.graph), self._ration.allows(trial)
        scope = self._effort.scope(trial, 0, has_choices=bool(choices_in(trial.graph)))
        try:
            ahead = [] if noisy else self._inspector.needed(trial, scope)
            actual = self._subject.outputs(trial, ahead, as_shipped=as_shipped)
            if noisy:
                return self._judge_with_noise(trial, actual, noisy, as_shipped=as_shipped)
        except UnsuitedError as failure:
            return self._verdict(True, None, f"not run on an accelerator: {failure}")
        except RuntimeFailedError as failure:
            return self._traced(trial, None, "it didn't run", f": {failure}")
        return self._judge_outputs(trial, simulation, actual)

    def _judge_with_noise(
        self, trial: Trial, shipped: Feeds, noisy: list[Node], *, as_shipped: bool
    ) -> Verdict | None:
        subject = self._subject
        if not self._has_judged_draws and (wrong := wrong_draws(subject, trial, noisy)):
            return self._failure(trial, None, f"this layer {wrong.fault}{trial.place}", wrong)
        self._has_judged_draws = True
        every = subject.visible(trial.graph)
        actual = subject.outputs(trial, every, as_shipped=as_shipped, in_one_run=True)
        if name := unlike_in_loudness(shipped, actual):
            return self._traced(trial, None, f"output {name!r} is unlike that of other draws")
        try:
            trial = on_the_artifacts_draws(subject, trial, noisy)
        except ModelError:
            return self._traced(trial, None, "its draws have other sizes than the source's")
        self._source_runtime = trial.runtime
        return self._judge_outputs(trial, simulation_of(trial), actual)

    def _judge_outputs(self, trial: Trial, simulation: Simulation, actual: Feeds) -> Verdict | None:
        choices = choices_in(trial.graph)
        actual, unsettled, free = _comparable(actual, trial), trial, simulation
        trial, simulation = self._with_ties_settled(trial, simulation, actual, choices)
        gaps = {}
        for name, expected in _comparable(trial.expected, trial).items():
            if not is_same_shape(actual[name], expected):
                fault = f"output {name!r} is {list(actual[name].shape)}, not {list(expected.shape)}"
                return self._traced(trial, None, fault)
            gaps[name] = Gap(actual[name], expected, nan_counts=trial.file is not None)
            if math.isinf(gaps[name].largest):
                kind = non_numbers(actual[name], expected)
                fault = f"has {kind}" if kind else "lacks the source's NaN or infinity"
                return self._traced(
                    trial, None, f"output {name!r} {fault}", is_non_number=bool(kind)
                )
        if not trial.is_padded:
            self.agreement.add(trial, actual, _comparable(unsettled.expected, trial))
        name, error = max(((name, gap.error) for name, gap in gaps.items()), key=itemgetter(1))
        inside = self._look_inside(
            trial, self._effort.scope(trial, error, has_choices=bool(choices)), error
        )
        if inside.wrong and error <= self._limits.outputs:
            return self._failure_inside(trial, error, inside.wrong)
        if inside.wrong:
            detail = f"output {name!r} differs{trial.place}"
            return self._failure(trial, error, detail, inside.wrong)
        for port in trial.graph.outputs:
            name, gap = port.name, gaps[port.name]
            if inside.outputs and is_ill_conditioned(unsettled, free, port, gap, self._limits):
                self._findings.note_ill_conditioned(
                    name, has_layers=not self._inspector.was_lenient
                )
                continue
            noises = partial(simulation.noises, port.node, self._limits)
            traced = None if trial.doubted else inside.outputs.get(name)
            if part := self._wrong_part(gap, actual[name], traced, inside.is_open, noises()):
                is_hidden = gap.error <= self._limits.outputs
                fault = f"output {name!r} " + (f"is {part}" if is_hidden else "differs")
                return self._traced(trial, error, fault)
            self._findings.note_output(trial, port, gap, noises)
        return None

    def _with_ties_settled(
        self, trial: Trial, simulation: Simulation, actual: Feeds, choices: list[Node]
    ) -> tuple[Trial, Simulation]:
        def is_close(port: Port) -> bool:
            pair = actual[port.name], comparable(trial.expected[port.name], port.node)
            limit = self._limits.layer if pair[1].dtype.kind == "f" else 0
            return is_same_shape(*pair) and Gap(*pair).error <= limit

        chosen = after(trial.graph, choices)
        if all(is_close(port) for port in trial.graph.outputs if port.node in chosen):
            return trial, simulation
        try:
            replayed, ties, doubted = replay(self._subject, trial, choices, self._limits)
            moved = after(trial.graph, ties)
            settled = {
                p.name: replayed.exact(p.node) for p in trial.graph.outputs if p.node in moved
            }
        except (RuntimeFailedError, ModelError):
            return trial, simulation
        if layer := next((node.layer for node in ties), None):
            self._findings.remark(
                f"rounding settles ties in {layer.name!r}, and the source followed"
            )
        trial = trial._replace(expected=trial.expected | settled, doubted=doubted)
        return trial, replayed if ties else simulation

    def _wrong_part(
        self, gap: Gap, actual: Array, traced: Array | None, is_open: bool, noises: Iterable[Array]
    ) -> Part | None:
        limits, floor = self._limits, format_of(self._limits.precision).smallest
        if (
            gap.is_float
            and traced is not None
            and is_same_shape(actual, traced)
            and not Gap(actual, traced).wrong_part(limits.layer, floor, ())
        ):
            # Each layer on the way to it is right, so only rounding can have moved it.
            return None
        # Outputs are given room for rounding only because the layers are held to more.
        return gap.wrong_part(limits.parts if is_open else limits.layer, floor, noises)

    def _look_inside(self, trial: Trial, scope: Scope, error: float = 0) -> _Inside:
        if not self._sees_layers or scope == NONE:
            return _Inside(None, self._sees_layers, {})
        try:
            wrong, outputs = self._inspector.first_wrong(trial, scope)
        except RuntimeFailedError as failure:
            return self._look_at_less(trial, scope, failure)
        if scope == ALL and not wrong:
            self._effort.note_all_right(trial, error)
        return _Inside(wrong, True, _comparable(outputs, trial) if scope == ALL else {})

    def _look_at_less(self, trial: Trial, scope: Scope, failure: Exception) -> _Inside:
        if trial.lookups:
            self._findings.remark(f"its tables were not checked row by row: {failure}")
            return _Inside(None, False, {})
        wrong, skipped = None, "pools and other layers"
        with suppress(RuntimeFailedError):
            if scope == ALL:
                wrong, _ = self._inspector.first_wrong(trial, Scope(trial.pools))
                skipped = "layers other than pools" if trial.pools else "layers"
        self._findings.remark(f"the checks of its {skipped} were skipped: {failure}")
        return _Inside(wrong, False, {})

    def _traced(
        self,
        trial: Trial,
        error: float | None,
        fault: str,
        cause: str = "",
        *,
        is_non_number: bool = False,
    ) -> Verdict:
        detail = f"{fault}{trial.place}{cause}"
        wrong = self._inspector.to_blame(trial, for_non_numbers=is_non_number)
        if trial.doubted and (not wrong or wrong.needs_precision) and not is_non_number:
            fault = "chooses otherwise than the source, whose values don't tie there"
            wrong = Divergence(trial.doubted, fault, needs_precision=True)
        if wrong and (is_non_number or wrong.needs_precision):
            detail += f"; this layer {wrong.fault}"
            detail += f": {_RAISE_PRECISION}" if self._limits.precision != "fp32" else ""
        elif not wrong and error is not None and self._limits.precision != "fp32":
            detail += f"; no one layer is wrong, but rounding builds up: {_RAISE_PRECISION}"
        elif not wrong and error is not None:
            detail += "; no one layer is wrong: if this is close enough, raise the tolerance"
        return self._failure(trial, error, detail, wrong)

    def _failure_inside(self, trial: Trial, error: float | None, wrong: Divergence) -> Verdict:
        detail = f"the outputs are close, but this layer {wrong.fault}{trial.place}"
        return self._failure(trial, error, detail, wrong)

    def _failure(
        self, trial: Trial, error: float | None, detail: str, wrong: Divergence | None = None
    ) -> Verdict:
        return self._verdict(False, error, detail)._replace(
            source_runtime=trial.runtime if trial.expected else REFERENCE,
            layer=wrong.layer.name if wrong else None,
        )

    def _verdict(self, passed: bool, error: float | None, detail: str) -> Verdict:
        runtimes = self._source_runtime, self._runtime
        return Verdict(passed, *runtimes, error, self._limits.outputs, None, detail)

    def _figures(self) -> list[str]:
        agreement = self.agreement
        figures = [] if agreement.cosine is None else [f"cosine {agreement.cosine:.5f}"]
        if agreement.classified:
            counts = f"{agreement.same_classes} of {agreement.classified}"
            figures.append(f"the top class is the same for {counts} inputs")
        return figures


def _comparable(outputs: Feeds, trial: Trial) -> Feeds:
    ports = (port for port in trial.graph.outputs if port.name in outputs)
    return {port.name: comparable(outputs[port.name], port.node) for port in ports}
