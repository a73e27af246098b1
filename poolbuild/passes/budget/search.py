"""Choosing the layers to raise, so that a plan meets a budget.

Each layer is first tried alone at each precision. That orders all the possible raises by the error
that they save for each byte. The fewest of them that meet the budget are then found by halving.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.jobs import Ranges
from poolbuild.passes.budget.measurement import Errors, Measurement, Samples
from poolbuild.passes.budget.rehearsal import Form, Rehearsal, weights_of
from poolbuild.passes.feedback.statistics import Statistics
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision.plan import Plan

# Where tensors are rounded, a runtime's last bits move some to the next level, and its error is
# then another draw of the same size. So the search aims at this share of the budget.
_AIM = 0.8
# Runtimes differ by this much in fp32, which a run in double precision doesn't show.
_LEAST_ERROR = 1e-5
# A raise that adds no bytes still slows its layer, and counts as this many bits for each weight.
_LEAST_BITS = 2
# A layer's squared error in fp16, as a share of that in 8 bits. It is too small to be worth a run.
_SHARE_IN_HALF = 2.0**-8
# The layers are tried alone on one sample in this many, and on no more than `_MOST_TRIED`.
_SAMPLES_FOR_EACH_TRIED, _MOST_TRIED = 8, 4


class Budget(NamedTuple):
    """The error that an artifact may have, and the precisions that its layers may be raised to."""

    limit: float
    # As the built-in limits do. See `Tally.has_only_outliers`.
    allows_outliers: bool
    # From the artifact's own to fp32.
    ladder: Sequence[str]


class _Raise(NamedTuple):
    """One layer's step to a higher precision."""

    saving_per_bit: float
    layer: str
    precision: str


def raises_within(
    budget: Budget,
    graph: Graph,
    plan: Plan,
    target: Capabilities,
    samples: Samples,
    ranges: Ranges | None,
    statistics: Statistics | None,
) -> tuple[dict[str, str], float]:
    """The layers to raise, and the error then. Those that `plan` names stay as they are."""
    rehearsal = Rehearsal(graph, plan, target, ranges, statistics)
    graph = rehearsal.graph
    measurement = Measurement(graph, samples, rehearsal)
    is_noisy = target.computes_in_half or plan.has("int4", "int8-dynamic", "int8-full")
    aim = budget.limit * (_AIM if is_noisy else 1)

    def errors_with(raises: Sequence[_Raise], limit: float, *, stops: bool) -> Errors:
        raised = plan._replace(layers={**plan.layers, **_precisions(raises)})
        found = measurement.errors(
            raised, limit, allows_outliers=budget.allows_outliers, stops=stops
        )
        return found._replace(on_samples=max(found.on_samples, _LEAST_ERROR))

    def error_if_enough(raises: Sequence[_Raise]) -> float | None:
        error, foreseen = errors_with(raises, aim, stops=True)
        is_met = error <= aim and (budget.allows_outliers or foreseen <= budget.limit)
        return error if is_met else None

    if error := error_if_enough(()):
        return {}, error
    raises = _ranked_raises(graph, plan, budget.ladder, rehearsal, measurement)
    too_few, enough, best = 0, len(raises), None
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if error := error_if_enough(raises[:middle]):
            enough, best = middle, error
        else:
            too_few = middle
    best = best or errors_with(raises, budget.limit, stops=False).on_samples
    if best > budget.limit:
        raise _out_of_reach(budget, plan, best)
    return _precisions(raises[:enough]), best


def _precisions(raises: Sequence[_Raise]) -> dict[str, str]:
    return {each.layer: each.precision for each in raises}


def _out_of_reach(budget: Budget, plan: Plan, least: float) -> ModelError:
    limit = "the precision's limit" if budget.allows_outliers else "max-error"
    is_held = any(own != "fp32" for own in plan.layers.values())
    other = "take layers out of layer-precision" if is_held else 'choose precision = "fp32"'
    return ModelError(
        f"the error on the samples is {least:g} with every layer raised that can be, "
        f"and {limit} is {budget.limit:g}",
        f"set a max-error above that, or {other}",
    )


def _ranked_raises(
    graph: Graph, plan: Plan, ladder: Sequence[str], rehearsal: Rehearsal, measurement: Measurement
) -> list[_Raise]:
    sizes, forms = Counter[str](), dict[str, dict[str, Form]]()
    for precision in ladder:
        whole = Plan(precision, {})
        for node in rehearsal.quantized(graph, whole).nodes:
            if not node.layer or plan.own(node) or node.origin.precise or not weights_of(node):
                continue
            own, form = forms.setdefault(node.layer.name, {}), rehearsal.form(node, whole)
            if precision == ladder[0]:
                sizes[node.layer.name] += sum(x.weights.array.size for x in weights_of(node))
            if all(form != lower and form.bits >= lower.bits for lower in own.values()):
                own.setdefault(precision, form)
    forms = {layer: own for layer, own in forms.items() if len(own) > 1}
    tried = [
        (layer, precision)
        for layer, own in forms.items()
        for precision, form in own.items()
        if form.bits < 16 or precision == ladder[0]
    ]
    count = min(len(measurement) // _SAMPLES_FOR_EACH_TRIED, _MOST_TRIED) or 1
    found = measurement.squared_errors([Plan("fp32", dict([each])) for each in tried], count)
    errors = dict(zip(tried, found, strict=True))
    raises = (x for name, own in forms.items() for x in _raises_of(name, own, sizes[name], errors))
    return sorted(raises, key=lambda each: -each.saving_per_bit)


def _raises_of(
    layer: str, forms: Mapping[str, Form], size: int, measured: Mapping[tuple[str, str], float]
) -> Iterator[_Raise]:
    """Each saves no more for its bits than the one before, so sorting keeps their order."""
    least = min(measured[layer, x] for x in forms if (layer, x) in measured)
    errors = {
        precision: measured.get((layer, precision), least * _SHARE_IN_HALF * (form.bits < 32))
        for precision, form in forms.items()
    }
    (now, *higher), ceiling = forms, float("inf")
    while higher:
        savings = [
            (errors[now] - errors[x]) / (size * max(forms[x].bits - forms[now].bits, _LEAST_BITS))
            for x in higher
        ]
        now, *higher = higher[savings.index(max(savings)) :]
        ceiling = min(ceiling, max(savings))
        yield _Raise(ceiling, layer, now)
