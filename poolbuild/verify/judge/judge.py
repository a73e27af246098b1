"""Judging one artifact in one runtime, trial by trial."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import partial

import numpy as np

from poolbuild.errors import listing
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.jobs import Verdict
from poolbuild.targets import QUANTIZED
from poolbuild.verify.inputs.evidence import Clarity, clarity, expected_to_vary, is_always_zero
from poolbuild.verify.inputs.trial import REFERENCE, Trial
from poolbuild.verify.inputs.trial_sizes import computed_elements
from poolbuild.verify.judge.agreement import Agreement
from poolbuild.verify.judge.choices import chosen_otherwise
from poolbuild.verify.judge.distance import Gap, is_same_shape
from poolbuild.verify.judge.divergence import (
    Divergence,
    first_wrong_layer,
    layer_to_blame,
    non_numbers,
)
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.judge.tally import Tally
from poolbuild.verify.rounding.simulation import Simulation, smallest_value
from poolbuild.verify.rounding.source_levels import comparable
from poolbuild.verify.rounding.tolerances import Tolerances
from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError, UnsuitedError

# Every layer is judged in the first trial, and in later ones until they add up to this many
# elements. After that only pools are, unless the outputs are further off than a layer may be.
_INSPECTED_ELEMENTS = 1 << 25
_RAISE_PRECISION = 'try keep-fp32 or precision = "fp32"'


class Judge:
    """Give it each trial with `hear`, until it `has_decided`, and then ask for its `verdict`."""

    def __init__(self, subject: Subject, limits: Tolerances, *, sees_layers: bool = True) -> None:
        self._subject, self._limits, self._sees_layers = subject, limits, sees_layers
        self._decision: Verdict | None = None
        self._tallies: dict[str, Tally] = defaultdict(partial(Tally, limits.outputs))
        self._graph = Graph([], [])
        self._source_runtime, self._runtime = "", ""
        # The outputs that any trial could show a fault in, that had numbers, and that were clear.
        self._telling: set[str] = set()
        self._numbers: set[str] = set()
        self._clear: set[str] = set()
        self._sizes: set[tuple[tuple[int, ...], ...]] = set()
        self._files = self._inspected = 0
        self.agreement = Agreement(keeps_worst=bool(limits.rounding.bits))
        self._remarks: dict[str, None] = {}

    @property
    def has_decided(self) -> bool:
        return self._decision is not None

    def hear(self, trial: Trial, simulation: Simulation) -> None:
        """`simulation` runs the whole source on the trial's inputs, and judges may share it."""
        if trial.expected and not self._source_runtime:
            self._graph, self._source_runtime = trial.graph, trial.runtime
        try:
            self._runtime = self._runtime or self._subject.runtime.name()
        except RuntimeFailedError as error:
            self._runtime = "no runtime"
            self._decision = self._failure(trial, None, str(error))
            return
        self._sizes.add(tuple(x.shape for x in trial.feeds.values()))
        if trial.expected:
            self._decision = self._judge_outputs(trial, simulation)
        elif self._sees_layers:
            self._remarks[trial.remark] = None
            if wrong := self._wrong_layer(trial, is_suspect=not trial.lookups)[0]:
                self._decision = self._failure_inside(trial, self._error, wrong)

    def verdict(self) -> Verdict:
        verdict, agreement = self._decision or self._on_all_trials(), self.agreement
        figures = self._figures() if self._limits.precision in QUANTIZED else []
        return verdict._replace(
            detail="; ".join(filter(None, [verdict.detail, *figures])),
            cosine=agreement.cosine,
            top_class_agreement=agreement.top_class,
        )

    def _on_all_trials(self) -> Verdict:
        for name, tally in self._tallies.items():
            if not tally.held or tally.error <= self._limits.outputs:
                continue
            if self._is_forgiven(tally):
                remark = f"the error leaves out {100 * tally.outliers:.2g}% of {name!r}"
                self._remarks[f"{remark}, which rounding moves by up to {tally.error:.2g}"] = None
            elif name not in self._clear and self._limits.outputs >= self._limits.parts:
                return self._inconclusive([name], "nearly zero or constant")
            else:
                return self._traced(tally.held, tally.error, f"output {name!r} differs")
        return self._without_evidence() or self._verdict(True, self._error, self._summary())

    def _is_forgiven(self, tally: Tally) -> bool:
        is_beyond = tally.error > self._limits.outputs
        return is_beyond and self._limits.allows_outliers and tally.has_only_outliers

    @property
    def _error(self) -> float:
        errors = (
            tally.error_of_the_rest if self._is_forgiven(tally) else tally.error
            for tally in self._tallies.values()
        )
        return max(errors, default=0.0)

    def _judge_outputs(self, trial: Trial, simulation: Simulation) -> Verdict | None:
        try:
            actual = self._subject.outputs(trial)
        except UnsuitedError as failure:
            return self._verdict(True, None, f"not run on an accelerator: {failure}")
        except RuntimeFailedError as failure:
            return self._traced(trial, None, "it didn't run", f": {failure}")
        if self._sees_layers and (
            names := chosen_otherwise(self._subject, trial, actual, self._limits)
        ):
            self._remarks[
                f"rounding changes what {listing(names)} selects, so each layer was judged instead"
            ] = None
            self._telling |= trial.telling
            trial = trial._replace(
                expected={n: x for n, x in trial.expected.items() if n not in names}
            )
            if not trial.expected:
                return None
        nodes = {port.name: port.node for port in trial.graph.outputs}
        actual = {name: comparable(x, nodes[name]) for name, x in actual.items()}
        wanted = {name: comparable(x, nodes[name]) for name, x in trial.expected.items()}
        gaps = {}
        for name, expected in wanted.items():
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
            self.agreement.add(trial, actual, wanted)
        error = max(gap.error for gap in gaps.values())
        wrong, has_seen_layers = self._wrong_layer(trial, is_suspect=error > self._limits.layer)
        if wrong and error <= self._limits.outputs:
            return self._failure_inside(trial, error, wrong)
        if wrong:
            name = max(gaps, key=lambda each: gaps[each].error)
            return self._failure(
                trial, error, f"output {name!r} differs{self._where(trial)}", wrong
            )
        # Outputs are given room for rounding only because the layers are held to more.
        limit = self._limits.parts if has_seen_layers else self._limits.layer
        for name, node, *_ in (port for port in trial.graph.outputs if port.name in gaps):
            noises = simulation.noises(node, self._limits)
            if part := gaps[name].wrong_part(limit, smallest_value(self._limits.precision), noises):
                is_hidden = gaps[name].error <= self._limits.outputs
                fault = f"output {name!r} " + (f"is {part}" if is_hidden else "differs")
                return self._traced(trial, error, fault)
            self._record(trial, name, node, gaps[name])
        self._files += trial.file is not None
        return None

    def _record(self, trial: Trial, name: str, node: Node, gap: Gap) -> None:
        expected = trial.expected[name]
        self._telling |= trial.telling
        if not gap.is_float or not np.isnan(expected).all() or not gap.size:
            self._numbers.add(name)
        if clarity(expected, node) == Clarity.CLEAR:
            self._clear.add(name)
        if trial.is_padded and gap.error > self._limits.parts:
            # A mask such as -10,000 leaves few digits of the scores in a row that is all padding.
            self._remarks[f"rounding decides some of {name!r} on {trial.label}"] = None
        else:
            self._tallies[name].add(gap, trial)

    def _wrong_layer(self, trial: Trial, *, is_suspect: bool) -> tuple[Divergence | None, bool]:
        """The first wrong layer, and whether this runtime lets layers be judged."""
        if not self._sees_layers:
            return None, False
        judge = partial(first_wrong_layer, self._subject, trial, self._limits)
        if trial.lookups:
            try:
                return judge(trial.lookups), True
            except RuntimeFailedError as error:
                self._remarks[f"its tables were not checked row by row: {error}"] = None
                return None, False
        cost, failure = computed_elements(trial.graph), None
        if is_suspect or not self._inspected or self._inspected + cost <= _INSPECTED_ELEMENTS:
            self._inspected += cost
            try:
                return judge(), True
            except RuntimeFailedError as error:
                failure = error
        try:
            wrong, skipped = judge(trial.pools), "layers other than pools"
        except RuntimeFailedError as error:
            wrong, skipped, failure = None, "pools and other layers", error
        if failure:
            self._remarks[f"the checks of its {skipped} were skipped: {failure}"] = None
        return wrong, not failure

    def _without_evidence(self) -> Verdict | None:
        if lacking := [name for name in self._tallies if name not in self._numbers]:
            return self._inconclusive(lacking, "NaN")
        varying = expected_to_vary(self._graph)
        silent = [name for name in varying if name not in self._telling]
        # A flag can be the same for any noise, and samples are all that could be asked for.
        floats = {
            port.name
            for port in self._graph.outputs
            if port.node.kind == "float" and not is_always_zero(port.node)
        }
        if silent and (silent == varying or (floats.intersection(silent) and not self._files)):
            return self._inconclusive(silent, "constant")
        if silent:
            self._remarks[f"the source's {listing(silent)} never changed"] = None
        return None

    def _inconclusive(self, names: list[str], how: str) -> Verdict:
        given = "that it was given" if self._files else "that was tried"
        remedy = f"set samples to {'other' if self._files else 'real'} inputs, which it responds to"
        detail = f"inconclusive: the source's {listing(names)} is {how} on every input {given}"
        return self._verdict(False, self._error, f"{detail}; {remedy}")

    def _traced(
        self,
        trial: Trial,
        error: float | None,
        fault: str,
        cause: str = "",
        *,
        is_non_number: bool = False,
    ) -> Verdict:
        detail = f"{fault}{self._where(trial)}{cause}"
        if not self._sees_layers:
            return self._failure(trial, error, detail)
        wrong = layer_to_blame(self._subject, trial, self._limits, for_non_numbers=is_non_number)
        if wrong and (is_non_number or wrong.needs_precision):
            detail += f"; this layer {wrong.fault}"
            detail += f": {_RAISE_PRECISION}" if self._limits.precision != "fp32" else ""
        elif not wrong and error is not None and self._limits.precision != "fp32":
            detail += f"; no one layer is wrong, but rounding builds up: {_RAISE_PRECISION}"
        elif not wrong and error is not None:
            detail += "; no one layer is wrong: if this is close enough, raise the tolerance"
        return self._failure(trial, error, detail, wrong)

    def _failure_inside(self, trial: Trial, error: float, wrong: Divergence) -> Verdict:
        detail = f"the outputs are close, but this layer {wrong.fault}{self._where(trial)}"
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

    def _where(self, trial: Trial) -> str:
        sizes = ", ".join(str(list(x.shape)) for x in trial.feeds.values())
        return (f" on {trial.label}" if trial.label else "") + (
            f" at {sizes}" if trial.is_flexible else ""
        )

    def _summary(self) -> str:
        extent = [f"on {self._files} samples"] if self._files > 1 else []
        extent += [f"at {len(self._sizes)} sizes"] if len(self._sizes) > 1 else []
        parts = [" ".join(extent)]
        if self._limits.precision in QUANTIZED and self._tallies:
            name, tally = next(iter(self._tallies.items()))
            share = f"{tally.error:.1%} of its largest value"
            parts.append(f"{self._limits.precision} moves {name!r} by up to {share}")
        return "; ".join(filter(None, [*parts, *self._remarks]))

    def _figures(self) -> list[str]:
        agreement = self.agreement
        figures = [] if agreement.cosine is None else [f"cosine {agreement.cosine:.5f}"]
        if agreement.classified:
            counts = f"{agreement.same_classes} of {agreement.classified}"
            figures.append(f"the top class is the same for {counts} inputs")
        return figures
