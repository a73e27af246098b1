"""Puts a model's new artifacts, assets and manifest in the output folder, and records them."""

from __future__ import annotations

import json
import threading

from poolbuild.engine.inputs.assets import AssetFolder, copy_assets
from poolbuild.engine.inputs.digests import artifact_digest, hash_bytes
from poolbuild.engine.inputs.keys import artifact_key
from poolbuild.engine.inputs.snapshot import Snapshot
from poolbuild.engine.obtainer import Obtained, Wanted
from poolbuild.engine.outputs import manifest, paths
from poolbuild.engine.outputs.ledger import LastBuild, Product
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.plan import Plan, basis_of, files_behind
from poolbuild.engine.whole_files import unique_name
from poolbuild.jobs import Description, Digest, Json

# An export's models publish one folder of assets, each from a thread of its own.
_SHARED_ASSETS = threading.Lock()


def product_of(
    snapshot: Snapshot,
    name: str,
    description: Description,
    wants: dict[str, Wanted],
    obtained: dict[str, Obtained],
) -> Product:
    """`description` is the source as this product's target reads it."""
    target, pools = paths.target_of(name), description.sections["pools"]
    outputs, artifacts, lowering = {}, [], list[tuple[str, ...]]()
    warnings = list(description.warnings)
    for output, want in wants.items():
        if output not in obtained:
            lowering.append(())
            continue
        made = obtained[output].made
        outputs[output] = artifact_digest(made.files)
        artifact: Json = {"target": target, "path": output, "sha256": outputs[output]}
        if want.pool is not None:
            artifact["pool"] = pools[want.pool]["name"]
        artifact |= {"bytes": sum(file.size for file in made.files), "precision": made.precision}
        artifacts.append(
            {**artifact, "inputs": made.inputs, "outputs": made.outputs, **made.contents}
        )
        lowering += made.lowering
        warnings += made.warnings
    return Product(
        key=artifact_key(snapshot, target, pools_only=name != target),
        outputs=outputs,
        warnings=list(dict.fromkeys(warnings)),
        details=json.dumps({"artifacts": artifacts, "lowering": manifest.by_pool(pools, lowering)}),
        is_partial=len(outputs) < len(wants),
    )


def publish(
    tree: Tree,
    plan: Plan,
    description: Description,
    products: dict[str, Product],
    new: dict[str, Obtained],
    failed: list[str],
    staging: str,
) -> list[str]:
    """Returns warnings. The `failed` outputs are left as they are."""
    snapshot, model = plan.snapshot, plan.snapshot.model
    basis = basis_of(snapshot, plan.assets, products, tree)
    document = _manifest(tree, snapshot, description, products)
    if plan.assets:
        document["assets"] = [each | {"path": tree.label(each["path"])} for each in basis["assets"]]
    text = manifest.render(document).encode()
    with open(f"{staging}/manifest", "wb") as file:
        file.write(text)
    staged: dict[str, tuple[str | None, Digest]] = {
        output: (new[output].staged if output in new else None, digest)
        for product in products.values()
        for output, digest in product["outputs"].items()
    }
    warnings = []
    for folder in plan.assets:
        if folder.owner == model.stem:
            staged |= _staged_assets(tree, folder, staging)
        else:
            with _SHARED_ASSETS:
                warnings += tree.publish(folder.owner, _staged_assets(tree, folder, staging))
    manifest_output, digest = model.stem + paths.MANIFEST_SUFFIX, hash_bytes(text)
    staged[manifest_output] = (f"{staging}/manifest", digest)
    warnings += tree.publish(model.stem, staged)
    warnings += tree.keep_only(model.stem, [*staged, *failed])
    tree.ledger.records[model.stem] = LastBuild(
        model=model.name,
        basis=basis,
        configured=list(model.settings.targets),
        products=products,
        manifest=digest,
    )
    return warnings


def _staged_assets(
    tree: Tree, folder: AssetFolder, staging: str
) -> dict[str, tuple[str | None, Digest]]:
    digest, staged = folder.digest, None
    if tree.digest(folder.output) != digest:
        copy_assets(folder.files, staged := f"{staging}/{unique_name()}")
    return {folder.output: (staged, digest)}


def _manifest(
    tree: Tree, snapshot: Snapshot, description: Description, products: dict[str, Product]
) -> Json:
    artifacts, lowerings = [], dict[str, Json]()
    # Whole artifacts come first, and theirs is the lowering that is shown.
    for name in sorted(products, key=lambda name: (name != paths.target_of(name), name)):
        details, target = json.loads(products[name]["details"]), paths.target_of(name)
        lowerings.setdefault(target, details["lowering"])
        settings = dict(snapshot.model.settings.for_target(target).differing)
        artifacts += [
            {**each, "path": tree.label(each["path"]), "settings": settings}
            for each in details["artifacts"]
        ]
    files = files_behind(snapshot, products)
    described = manifest.describe(snapshot.model, files, description, lowerings)
    return {**described, "artifacts": artifacts}
