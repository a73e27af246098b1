"""Looks into one model without building it, for `inspect`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from poolbuild.engine.execute.executor import Executor
from poolbuild.engine.inputs.digests import Digests
from poolbuild.engine.inputs.snapshot import Snapshot, take_snapshot
from poolbuild.engine.offered_settings import with_open_offers
from poolbuild.engine.outcomes import as_model_error
from poolbuild.engine.outputs import manifest
from poolbuild.errors import ModelError
from poolbuild.jobs import Inspection, InspectJob, Json
from poolbuild.project.file_names import composed
from poolbuild.project.model import Model
from poolbuild.targets import GENERAL_TARGETS


class _Answer(NamedTuple):
    """What the compiler found, and the files that it was asked about."""

    snapshot: Snapshot
    inspection: Inspection


def inspect_one(
    model: Model,
    variants: Iterable[Model],
    locked_sizes: Mapping[str, Mapping[str, int]],
    executor: Executor,
) -> Json:
    """Each target is asked with its own settings. The first reading that works is the one shown."""
    answers = _answers(model, GENERAL_TARGETS, executor)
    shown = next((each for each in answers.values() if isinstance(each, _Answer)), None)
    lowerings, lacks = {}, {}
    for target, answer in answers.items():
        if isinstance(answer, ModelError):
            if shown is None:
                raise answer
            lacks[target] = [answer.cause]
            continue
        pools = answer.inspection.description.sections["pools"]
        lowerings[target] = manifest.by_pool(pools, answer.inspection.lowerings[target])
        lacks[target] = list(answer.inspection.lacks[target])
    assert shown
    forecasts = _forecasts(model, answers, locked_sizes)
    for variant in variants:
        targets = [x for x in variant.settings.targets if x in GENERAL_TARGETS]
        own = _answers(variant, targets, executor)
        forecasts += _forecasts(variant, own, locked_sizes)
    description = shown.inspection.description
    return {
        **manifest.describe(model, shown.snapshot.files, description, lowerings),
        "forecasts": forecasts,
        "lacks": dict(sorted(lacks.items())),
        "warnings": list(with_open_offers(description.warnings, model)),
    }


def _answers(
    model: Model, targets: Iterable[str], executor: Executor
) -> dict[str, _Answer | ModelError]:
    """By target. Those with the model's own settings come first, and share one reading."""
    plain = tuple(target for target in targets if target not in model.by_target)
    groups = [plain, *((target,) for target in targets if target in model.by_target)]
    answers: dict[str, _Answer | ModelError] = {}
    for group in filter(None, groups):
        own = model.for_target(group[0])
        try:
            snapshot = take_snapshot(own, Digests(), needs_weights=False)
            job = InspectJob(snapshot.source(), own.settings.read_options, snapshot.options, group)
            answers |= dict.fromkeys(group, _Answer(snapshot, executor.run(job)))
        except (ModelError, OSError) as error:
            answers |= dict.fromkeys(group, as_model_error(error).at(file=model.graph.label))
    return answers


def _forecasts(
    model: Model,
    answers: Mapping[str, _Answer | ModelError],
    locked_sizes: Mapping[str, Mapping[str, int]],
) -> list[Json]:
    """What a build would make for each target in the model's settings."""
    return [
        {
            "model": model.name,
            "target": target,
            "locked_bytes": locked_sizes.get(composed(model.name), {}).get(target),
            **answer.inspection.forecasts[target],
        }
        for target in model.settings.targets
        if isinstance(answer := answers.get(target), _Answer)
        and target in answer.inspection.forecasts
    ]
