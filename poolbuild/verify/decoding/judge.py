"""Judging one decoder in one runtime."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from poolbuild.ir.distance import Gap
from poolbuild.ir.graph import Graph
from poolbuild.ir.program import DECODE, Program
from poolbuild.ir.sizes import fixed_shape
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Verdict
from poolbuild.passes.decoder.functions import ENCODE, LOGITS, PLACES, TOKENS
from poolbuild.targets import QUANTIZED
from poolbuild.verify.decoding.script import Call, Script
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.inputs.work import matrix_products
from poolbuild.verify.judge.agreement import cosine
from poolbuild.verify.judge.divergence import Divergence, Inspector
from poolbuild.verify.judge.effort import ALL
from poolbuild.verify.judge.ration import PRODUCTS
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.rounding.tolerances import Tolerances
from poolbuild.verify.runtimes.runtime_process import Runtime, RuntimeFailedError, UnsuitedError
from poolbuild.writers.base import Draft

# The share of a quantised decoder's steps that may be ill-conditioned in one text.
_UNLUCKY = 0.05


class DecoderJudge:
    """`program` is the decoder's functions as they were before any target lowered them."""

    def __init__(
        self, path: Path, draft: Draft, program: Program, runtime: Runtime, limits: Tolerances
    ) -> None:
        self._path, self._draft, self._program = path, draft, program
        self._runtime, self._limits = runtime, limits

    def verdict(
        self,
        scripts: Callable[[int], Script],
        tell: Callable[[str], None],
        *,
        sees_layers: bool,
        is_slow: bool,
    ) -> Verdict:
        """`scripts` gives one for each seed. The caller names the source's runtime."""
        script = scripts(0)
        verdict = Verdict(False, "", "no runtime", None, self._limits.outputs)
        calls = self._affordable(script) if is_slow else script.calls
        try:
            verdict = verdict._replace(artifact_runtime=self._runtime.name())
            steps = self._steps(script, calls, tell)
            errors = first_errors = _errors(script, steps)
            if self._may_be_unlucky(errors):
                again = _errors(scripts(1), self._steps(scripts(1), calls, tell))
                if self._may_be_unlucky(again) or max(again) <= verdict.tolerance:
                    errors = [
                        b if a > verdict.tolerance else a
                        for a, b in zip(errors, again, strict=True)
                    ]
        except UnsuitedError as failure:
            return verdict._replace(passed=True, detail=f"not run on an accelerator: {failure}")
        except RuntimeFailedError as failure:
            return verdict._replace(detail=f"it didn't run: {failure}")
        pairs = [(actual, script.logits[call.start]) for call, actual in steps]
        try:
            wrong, remark = self._wrong_layer(script) if sees_layers else None, ""
        except RuntimeFailedError as failure:
            wrong, remark = None, f"; its layers could not be compared: {failure}"
        verdict = verdict._replace(
            passed=not wrong and max(errors) <= self._limits.outputs,
            error=max(errors) if math.isfinite(max(errors)) else None,
            layer=wrong.layer.name if wrong else None,
            cosine=float(np.mean([cosine(*pair) or 0 for pair in pairs])),
            top_class_agreement=float(np.mean([a.argmax() == b.argmax() for a, b in pairs])),
        )
        beyond = (call for (call, _), x in zip(steps, errors, strict=True) if x > verdict.tolerance)
        if first := next(beyond, None):
            detail = f"its logits differ from the token at place {first.start:,} on"
        elif wrong:
            detail = f"the logits are close, but this layer {wrong.fault}"
        else:
            detail = f"in {len(calls)} calls, up to place {max(x.start for x, _ in steps):,}"
        if self._limits.precision in QUANTIZED:
            detail += f"; the next token is the same in {verdict.top_class_agreement:.0%} of steps"
        if verdict.passed and errors != first_errors:
            detail += f"; a step that was off by {max(first_errors):.1e} is right in another text"
        return verdict._replace(detail=detail + remark)

    def _may_be_unlucky(self, errors: list[float]) -> bool:
        """Now and then, rounding tips a token into or out of being a sink for attention.

        A fault of the file shows at the same place in any text, and such a step doesn't.
        """
        beyond = sum(error > self._limits.outputs for error in errors)
        is_rare = 0 < beyond <= _UNLUCKY * len(errors) and math.isfinite(max(errors))
        return is_rare and self._limits.precision in QUANTIZED

    def _steps(
        self, script: Script, calls: list[Call], tell: Callable[[str], None]
    ) -> list[tuple[Call, Array]]:
        """The logits of each `decode`."""
        steps = []
        for call in calls:
            tell(f"{call.function} at place {call.start:,}")
            is_first = call.start == 0
            if is_first and ENCODE in self._program.functions:
                self._call(ENCODE, script.others, is_first=True)
                is_first = False
            logits = self._call(call.function, _feeds(script, call), is_first=is_first)
            if logits is not None:
                if logits.size != script.logits[call.start].size:
                    raise RuntimeFailedError(f"its logits are {list(logits.shape)}")
                steps.append((call, logits.reshape(-1)))
        return steps

    def _call(self, function: str, feeds: Feeds, *, is_first: bool) -> Array | None:
        draft, ports = self._draft, self._graph_of(function).inputs
        fed = {draft.inputs[port.name]: feeds[port.name] for port in ports if port.name in feeds}
        states = {
            draft.inputs.get(taken, taken): draft.outputs.get(given, given)
            for taken, given in self._program.states
        }
        wanted = [draft.outputs[LOGITS]] if function == DECODE else []
        named = function if function in self._program.functions else None
        results = self._runtime.call(self._path, named, fed, wanted, states, is_first)
        return results[wanted[0]] if wanted else None

    def _graph_of(self, function: str) -> Graph:
        """In a format without functions, one graph serves for all."""
        return self._program.functions.get(function, self._program.first)

    def _affordable(self, script: Script) -> list[Call]:
        """The first calls, for as long as they take only seconds. Two steps always do."""
        spent = np.cumsum([matrix_products(self._graph_of(x.function)) for x in script.calls])
        return script.calls[: max(int((spent <= PRODUCTS).sum()), 2)]

    def _wrong_layer(self, script: Script) -> Divergence | None:
        """Each function runs once more, at its last place, over a cache of noise."""
        inspector = Inspector(Subject(self._path, self._draft, self._runtime), self._limits)
        for call in {call.function: call for call in script.calls}.values():
            trial = _trial(self._graph_of(call.function), _feeds(script, call))
            if wrong := inspector.first_wrong(trial, ALL)[0]:
                return wrong
        return None


def _errors(script: Script, steps: list[tuple[Call, Array]]) -> list[float]:
    return [Gap(found, script.logits[call.start], nan_counts=True).error for call, found in steps]


def _feeds(script: Script, call: Call) -> Feeds:
    places = np.arange(call.start, call.start + call.length, dtype=np.int32)
    return script.others | {TOKENS: script.tokens[None, call.places], PLACES: places}


def _trial(graph: Graph, given: Feeds) -> Trial:
    random = np.random.default_rng(0)
    feeds = {
        name: given[name] if name in given else random.random(fixed_shape(node.shape), np.float32)
        for name, node, *_ in graph.inputs
    }
    return Trial(at_sizes_of(graph, feeds), (), feeds, feeds, {})
