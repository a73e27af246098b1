"""What the trials have shown of an artifact's outputs, as long as none has shown a fault."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from poolbuild.errors import listing
from poolbuild.ir.distance import Gap
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.tally import Tally
from poolbuild.ir.tensors import Array
from poolbuild.targets import QUANTIZED
from poolbuild.verify.inputs.evidence import Clarity, clarity, expected_to_vary, is_always_zero
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.rounding.tolerances import Tolerances


class Shortfall(NamedTuple):
    """Why the trials don't add up to a pass."""

    detail: str
    # The trial in which an output is too far off, if that is why.
    trial: Trial | None = None


class Findings:
    """Adds up the outputs' errors, and whether the trials could have shown a fault at all."""

    def __init__(self, limits: Tolerances) -> None:
        self._limits = limits
        # By the output's name, and the label of a trial that stands alone.
        self._tallies: dict[tuple[str, str], Tally[Trial]] = defaultdict(
            partial(Tally, limits.outputs)
        )
        self._graph = Graph([], [])
        # The outputs that any trial could show a fault in, that had numbers, and that were clear.
        self._telling: set[str] = set()
        self._numbers: set[str] = set()
        self._clear: set[str] = set()
        self._ill_conditioned: dict[str, bool] = {}
        self._sizes: set[tuple[tuple[int, ...], ...]] = set()
        self._files = 0
        self._remarks: dict[str, None] = {}

    def remark(self, words: str) -> None:
        self._remarks[words] = None

    def note_trial(self, trial: Trial) -> None:
        self._graph = self._graph if self._sizes else trial.graph
        self._sizes.add(tuple(x.shape for x in trial.feeds.values()))
        self._telling |= trial.telling
        self._files += trial.file is not None

    def note_output(
        self, trial: Trial, port: Port, gap: Gap, noises: Callable[[], Iterable[Array]]
    ) -> None:
        name, limits = port.name, self._limits
        expected = trial.expected[name]
        if name not in self._numbers and not (gap.size and np.isnan(expected).all()):
            self._numbers.add(name)
        if name not in self._clear and clarity(expected, port.node) == Clarity.CLEAR:
            self._clear.add(name)
        is_off = trial.is_padded and gap.error > limits.parts
        if is_off and gap.is_unsteady_beyond(limits.parts * gap.peak * gap.is_float, noises()):
            # A mask such as -10,000 leaves few digits of the scores in a row that is all padding.
            self.remark(f"rounding decides some of {name!r} on {trial.label}")
        else:
            tally = self._tallies[name, trial.label if trial.stands_alone else ""]
            tally.add(gap, trial, noises() if limits.allows_outliers else ())

    def note_ill_conditioned(self, name: str, *, has_layers: bool) -> None:
        """`has_layers` if each layer on the way to it was seen to be close on its own inputs."""
        self._ill_conditioned[name] = has_layers or self._ill_conditioned.get(name, False)
        remark = f"the source's own {name!r} is ill-conditioned on some inputs"
        self.remark(f"{remark}, so only the layers were judged on those")

    @property
    def error(self) -> float | None:
        """None if no output has been compared."""
        errors = (
            tally.error_of_the_rest if self._is_forgiven(tally) else tally.error
            for tally in self._tallies.values()
        )
        return max(errors, default=None)

    def shortfall(self) -> Shortfall | None:
        for (name, _), tally in self._tallies.items():
            if not tally.held or tally.error <= self._limits.outputs:
                continue
            if self._is_forgiven(tally):
                share = f"the error leaves out {100 * tally.outliers:.2g}% of {name!r}"
                self.remark(f"{share}, which rounding moves by up to {tally.error:.2g}")
            elif name not in self._clear and self._limits.outputs >= self._limits.parts:
                return self._inconclusive([name], "nearly zero or constant")
            else:
                return Shortfall(f"output {name!r} differs", tally.held)
        return self._without_evidence()

    def summary(self) -> str:
        extent = [f"on {self._files} samples"] if self._files > 1 else []
        extent += [f"at {len(self._sizes)} sizes"] if len(self._sizes) > 1 else []
        parts = [" ".join(extent)]
        if self._limits.precision in QUANTIZED and self._tallies:
            (name, _), tally = next(iter(self._tallies.items()))
            share = f"{tally.error:.1%} of its largest value"
            parts.append(f"{self._limits.precision} moves {name!r} by up to {share}")
        return "; ".join(filter(None, [*parts, *self._remarks]))

    def _is_forgiven(self, tally: Tally[Trial]) -> bool:
        is_beyond = tally.error > self._limits.outputs
        return is_beyond and self._limits.allows_outliers and tally.has_only_outliers

    def _without_evidence(self) -> Shortfall | None:
        if lacking := [name for name, _ in self._tallies if name not in self._numbers]:
            return self._inconclusive(lacking, "NaN")
        unjudged = (name for name, has_layers in self._ill_conditioned.items() if not has_layers)
        if lacking := [name for name in unjudged if name not in self._numbers]:
            return self._inconclusive(lacking, "ill-conditioned")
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
            self.remark(f"the source's {listing(silent)} never changed")
        return None

    def _inconclusive(self, names: list[str], how: str) -> Shortfall:
        given = "that it was given" if self._files else "that was tried"
        remedy = f"set samples to {'other' if self._files else 'real'} inputs, which it responds to"
        detail = f"inconclusive: the source's {listing(names)} is {how} on every input {given}"
        return Shortfall(f"{detail}; {remedy}")
