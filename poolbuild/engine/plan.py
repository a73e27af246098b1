"""Decides what a model needs, and records why. Writes nothing, and is all that a no-op runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from poolbuild.engine.differences import file_changes, setting_changes
from poolbuild.engine.inputs.keys import artifact_key, tools_digest
from poolbuild.engine.inputs.snapshot import Snapshot, find_samples, take_snapshot, with_samples
from poolbuild.engine.outputs.ledger import LastBuild, Product
from poolbuild.engine.outputs.paths import MANIFEST_SUFFIX, product_name, target_of
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.request import Request
from poolbuild.jobs import Json
from poolbuild.project.model import Model
from poolbuild.targets import TARGETS


class Plan(NamedTuple):
    snapshot: Snapshot
    basis: Json
    record: LastBuild | None
    # The names of the products that were asked for.
    wanted: list[str]
    # The products that are current and whole, asked for or not.
    kept: dict[str, Product]
    # Why there is work to do. Empty if the model is fresh.
    reasons: list[str]

    @property
    def missing_targets(self) -> list[str]:
        return [target_of(name) for name in self.wanted if name not in self.kept]


def plan_model(model: Model, tree: Tree, request: Request) -> Plan:
    snapshot = take_snapshot(model, tree.ledger.digests, needs_weights=not request.pools_only)
    targets = request.targets or model.settings.targets
    wanted = [product_name(target, pools_only=request.pools_only) for target in targets]
    record = tree.ledger.records.get(model.stem)
    is_sampled = any_reads_samples(model, [*wanted, *(record["products"] if record else ())])
    if is_sampled or not request.pools_only:
        samples = find_samples(model)
        if is_sampled or request.verify:
            snapshot = with_samples(snapshot, samples, tree.ledger.digests)
    files = snapshot.every_file if is_sampled else snapshot.files
    basis = {
        "tools": tools_digest(),
        "files": {role: [file.location.label, file.sha256] for role, file in files.items()},
        "settings": model.settings.shown,
        "output": tree.folder_label,
    }
    if record is None:
        return Plan(snapshot, basis, None, wanted, {}, ["not built yet"])

    reasons = ["forced"] if request.force else []
    is_same_basis = record["basis"] == basis
    if not is_same_basis:
        reasons += list(_basis_changes(record["basis"], basis)) or ["its files changed roles"]
    kept = {}
    for name, product in record["products"].items():
        target = target_of(name)
        if name in wanted and request.force:
            continue
        if name in record["configured"] and name not in (*model.settings.targets, *wanted):
            reasons.append(f"{name} is no longer a target")
        elif name in wanted and product.get("is_partial"):
            reasons.append(f"{target} refused some of its pools")
        elif is_same_basis or (
            target in TARGETS
            and product["key"] == artifact_key(snapshot, target, pools_only=name != target)
        ):
            faults = list(_faults(tree, product["outputs"], repair=request.repair))
            reasons += faults
            if not faults:
                kept[name] = product
    reasons += [f"{name} is not built yet" for name in wanted if name not in record["products"]]
    if not reasons:
        reasons += _faults(tree, {model.stem + MANIFEST_SUFFIX: record["manifest"]}, repair=True)
    accounted_for = 1 + sum(len(product["outputs"]) for product in kept.values())
    if not reasons and len(tree.ledger.owned.get(model.stem, ())) != accounted_for:
        reasons.append("an earlier build left outputs behind")
    return Plan(snapshot, basis, record, wanted, kept, reasons)


def basis_with(plan: Plan, products: Iterable[str]) -> Json:
    """The basis to record once these are the products. The one that read samples may be gone."""
    if any_reads_samples(plan.snapshot.model, products):
        return plan.basis
    files = plan.basis["files"]
    return plan.basis | {"files": {role: files[role] for role in plan.snapshot.files}}


def any_reads_samples(model: Model, products: Iterable[str]) -> bool:
    """A whole artifact's product is named as its target is, and that of its pools is not."""
    return any(name in TARGETS and model.settings.reads_samples(name) for name in products)


def _basis_changes(old: Json, new: Json) -> Iterator[str]:
    yield from file_changes(dict(old["files"].values()), dict(new["files"].values()))
    yield from setting_changes(old["settings"], new["settings"])
    if old["tools"] != new["tools"]:
        yield "poolbuild or one of its libraries changed"
    if old["output"] != new["output"]:
        yield "the output folder moved"


def _faults(tree: Tree, outputs: dict[str, str], *, repair: bool) -> Iterator[str]:
    for output, digest in outputs.items():
        present = tree.digest(output)
        if present is None:
            yield f"{tree.label(output)} is missing"
        elif present != digest and repair:
            yield f"{tree.label(output)} was modified"
