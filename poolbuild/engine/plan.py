"""Decides what a model needs, and records why. Writes nothing, and is all that a no-op runs."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from poolbuild import file_roles
from poolbuild.engine.differences import export_changes, file_changes, setting_changes
from poolbuild.engine.inputs.assets import AssetFolder, asset_folders
from poolbuild.engine.inputs.digests import Digests
from poolbuild.engine.inputs.keys import artifact_key, library_of
from poolbuild.engine.inputs.snapshot import (
    FileState,
    Snapshot,
    find_samples,
    take_snapshot,
    with_samples,
    with_tokenizer,
)
from poolbuild.engine.inputs.tools import tools_digest
from poolbuild.engine.outputs.ledger import LastBuild, Product
from poolbuild.engine.outputs.paths import MANIFEST_SUFFIX, product_name, target_of
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.request import Request
from poolbuild.engine.size_limit import exceeds_limit
from poolbuild.jobs import Digest, Json
from poolbuild.project.model import Model
from poolbuild.targets import TARGETS, is_bundle


class Plan(NamedTuple):
    """What one model has in the output folder, what it lacks, and why."""

    snapshot: Snapshot
    assets: tuple[AssetFolder, ...]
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
    targets = request.targets or model.settings.targets
    wanted = [product_name(target, pools_only=request.pools_only) for target in targets]
    record = tree.ledger.records.get(model.stem)
    products = list(dict.fromkeys([*wanted, *(record["products"] if record else ())]))
    snapshot = _snapshot_for(model, products, tree.ledger.digests, request)
    assets = asset_folders(model, tree)
    basis = basis_of(snapshot, assets, products, tree)
    if record is None:
        return Plan(snapshot, assets, basis, None, wanted, {}, ["not built yet"])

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
            and not exceeds_limit(model, target, product)
        ):
            faults = list(_faults(tree, product["outputs"], repair=request.repair))
            reasons += faults
            if not faults:
                kept[name] = product
    reasons += [f"{name} is not built yet" for name in wanted if name not in record["products"]]
    if not reasons:
        beside = {folder.output: folder.digest for folder in assets}
        beside[model.stem + MANIFEST_SUFFIX] = record["manifest"]
        reasons += _faults(tree, beside, repair=True)
    accounted_for = 1 + sum(len(product["outputs"]) for product in kept.values())
    accounted_for += bool(model.settings.assets)
    if not reasons and len(tree.ledger.owned.get(model.stem, ())) != accounted_for:
        reasons.append("an earlier build left outputs behind")
    return Plan(snapshot, assets, basis, record, wanted, kept, reasons)


def _snapshot_for(
    model: Model, products: list[str], digests: Digests, request: Request
) -> Snapshot:
    snapshot = take_snapshot(model, digests, needs_weights=not request.pools_only)
    by_target = {
        target: _snapshot_for(own, of_target, digests, request)
        for target, own in model.by_target.items()
        if (of_target := [name for name in products if target_of(name) == target])
    }
    plain = [name for name in products if target_of(name) not in by_target]
    if any(map(is_bundle, plain)):
        snapshot = with_tokenizer(snapshot, digests)
    is_sampled = any(_reads_samples(model, name) for name in plain)
    if is_sampled or (plain and not request.pools_only):
        samples = find_samples(model)
        if is_sampled or request.verify:
            snapshot = with_samples(snapshot, samples, digests)
    return snapshot._replace(by_target=by_target) if by_target else snapshot


def _reads_samples(model: Model, product: str) -> bool:
    """A whole artifact's product is named as its target is, and that of its pools is not."""
    return product in TARGETS and model.settings.reads_samples(product)


def files_behind(snapshot: Snapshot, products: Iterable[str]) -> dict[str, FileState]:
    """All that shapes these products, by role."""
    files = snapshot.files_for(None)
    for name in sorted(products):
        own = snapshot.for_target(target := target_of(name))
        read = own.files_for(name) | (own.samples if _reads_samples(own.model, name) else {})
        if own is not snapshot:
            read = {file_roles.for_target(target, role): file for role, file in read.items()}
        files |= read
    return files


def basis_of(
    snapshot: Snapshot, assets: Iterable[AssetFolder], products: Collection[str], tree: Tree
) -> Json:
    files = files_behind(snapshot, products)
    copies = [
        {
            "path": f"{folder.output}/{name}",
            "name": name,
            "source": file.location.label,
            "sha256": file.sha256,
            "bytes": file.status.st_size,
        }
        for folder in assets
        for name, file in folder.files.items()
    ]
    libraries = {library_of(target_of(name)) for name in products}
    return {
        "tools": " ".join([tools_digest(), *sorted(filter(None, libraries))]),
        "files": {role: [file.location.label, file.sha256] for role, file in files.items()},
        "settings": snapshot.model.settings.shown_for(map(target_of, products)),
        "output": tree.folder_label,
        **({"export": snapshot.model.exported_from} if snapshot.model.export else {}),
        **({"assets": copies} if copies else {}),
    }


def _basis_changes(old: Json, new: Json) -> Iterator[str]:
    yield from export_changes(old.get("export"), new.get("export"))
    yield from file_changes(dict(old["files"].values()), dict(new["files"].values()))
    yield from file_changes(
        *({each["source"]: each["sha256"] for each in x.get("assets", ())} for x in (old, new))
    )
    yield from setting_changes(old["settings"], new["settings"])
    if old["tools"] != new["tools"]:
        yield "poolbuild or one of its libraries changed"
    if old["output"] != new["output"]:
        yield "the output folder moved"


def _faults(tree: Tree, outputs: dict[str, Digest], *, repair: bool) -> Iterator[str]:
    for output, digest in outputs.items():
        present = tree.digest(output)
        if present is None:
            yield f"{tree.label(output)} is missing"
        elif present != digest and repair:
            yield f"{tree.label(output)} was modified"
