"""Turns plans and faults into the results that a build reports."""

from __future__ import annotations

from collections.abc import Mapping

from poolbuild.engine.offered_settings import with_open_offers
from poolbuild.engine.outputs.ledger import Product
from poolbuild.engine.outputs.paths import target_of
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.plan import Plan
from poolbuild.engine.unused_settings import notes_on_unused_settings
from poolbuild.errors import ModelError, describe_os_error, internal_error
from poolbuild.project.model import Location
from poolbuild.results import Artifact, ModelResult, Status

_MOST_REASONS = 4


def result_of(
    plan: Plan,
    tree: Tree,
    status: Status,
    products: Mapping[str, Product],
    output_statuses: Mapping[str, Status],
) -> ModelResult:
    model = plan.snapshot.model
    wanted = {name: products[name] for name in plan.wanted if name in products}
    artifacts = tuple(
        Artifact(target_of(name), tree.label(output), digest, output_statuses.get(output, "fresh"))
        for name, product in wanted.items()
        for output, digest in product["outputs"].items()
    )
    warnings: list[str] = []
    for name, product in wanted.items():
        target = target_of(name)
        warnings += notes_on_unused_settings(model, target, pools_only=name != target)
        warnings += with_open_offers(product["warnings"], model.for_target(target))
    return ModelResult(
        model.name,
        status,
        in_brief(plan.reasons) or "up to date",
        tuple(dict.fromkeys(warnings)),
        source=model.graph.label,
        artifacts=artifacts,
        assets=tuple(label for each in plan.assets if artifacts for label in each.labels(tree)),
    )


def in_brief(reasons: list[str]) -> str:
    rest = len(reasons) - _MOST_REASONS
    return "; ".join([*reasons[:_MOST_REASONS], *([f"and {rest} more"] if rest > 0 else [])])


def failure(name: str, graph: Location, error: Exception) -> ModelResult:
    result = ModelResult(name, "failed", "it can't be read", source=graph.label)
    return result.failing(as_model_error(error))


def as_model_error(error: Exception) -> ModelError:
    if isinstance(error, ModelError):
        return error
    if isinstance(error, OSError):
        return ModelError(*describe_os_error(error))
    return internal_error(error)
