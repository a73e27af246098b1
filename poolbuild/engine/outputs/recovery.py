"""Works out what poolbuild wrote in an output folder, where the ledger doesn't say.

A manifest gives the digest of each artifact and asset, and the report names its generator.
"""

from __future__ import annotations

import os
from contextlib import suppress

from poolbuild.engine.inputs.digests import artifact_digest, hash_bytes
from poolbuild.engine.outputs.ledger import Ledger
from poolbuild.engine.outputs.manifest import read_manifest, render
from poolbuild.engine.outputs.paths import (
    EXPORTS_OWNER,
    MANIFEST_SUFFIX,
    REPORT,
    REPORT_OPENING,
    REPORT_OWNER,
)
from poolbuild.engine.whole_files import is_plain_relative
from poolbuild.jobs import Digest, Json, SavedFile
from poolbuild.project.file_names import to_path, to_text
from poolbuild.project.model import ASSETS_SUFFIX, output_stem


def recover_ownership(ledger: Ledger, folder: str, folder_label: str) -> None:
    if ledger.was_found:
        stems = [
            stem
            for stem, outputs in ledger.owned.items()
            if not all(output in ledger.written for output in outputs)
        ]
    else:
        stems = [REPORT_OWNER, *_stems_with_manifests(folder)]
    for stem in stems:
        if stem == REPORT_OWNER:
            _adopt_report(ledger, folder)
        else:
            _adopt_model(ledger, stem, folder, folder_label)


def _stems_with_manifests(output_folder: str) -> list[str]:
    stems = []
    for folder, subfolders, names in os.walk(output_folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            if name.endswith(MANIFEST_SUFFIX):
                output = f"{folder}/{name}"[len(output_folder) + 1 :]
                stems.append(to_text(output.removesuffix(MANIFEST_SUFFIX)))
    return stems


def _adopt_report(ledger: Ledger, folder: str) -> None:
    with suppress(OSError), open(f"{folder}/{REPORT}", "rb") as report:
        if report.read(len(REPORT_OPENING)) == REPORT_OPENING.encode():
            _adopt(ledger, REPORT_OWNER, {REPORT: ledger.digests.output(f"{folder}/{REPORT}")})


def _adopt_model(ledger: Ledger, stem: str, folder: str, folder_label: str) -> None:
    path = f"{folder}/{to_path(stem)}{MANIFEST_SUFFIX}"
    manifest = read_manifest(path)
    if manifest is None or output_stem(manifest["model"], manifest["settings"]) != stem:
        return
    # Nothing else has the manifest's own digest. One that was reformatted is plainly not ours.
    digests: dict[str, Digest | None] = {
        stem + MANIFEST_SUFFIX: hash_bytes(render(manifest).encode())
    }
    for artifact in manifest["artifacts"]:
        output = artifact["path"].removeprefix(f"{folder_label}/")
        if output.startswith(f"{stem}.") and is_plain_relative(output):
            digests[output] = Digest(str(artifact["sha256"]))
    for output, digest in _asset_folders(manifest, folder_label).items():
        export = output.removesuffix(ASSETS_SUFFIX)
        if export == stem:
            digests[output] = digest
        elif manifest["model"].startswith(f"{export}/") and not ledger.was_found:
            # A model that failed still lists the assets of its last good build, so each counts.
            ledger.own(EXPORTS_OWNER + output, {output: digest})
    ledger.recovered_models[stem] = manifest["model"]
    _adopt(ledger, stem, digests)


def _asset_folders(manifest: Json, folder_label: str) -> dict[str, Digest]:
    files: dict[str, list[SavedFile]] = {}
    for asset in manifest.get("assets", ()):
        output = asset["path"].removeprefix(f"{folder_label}/").removesuffix(f"/{asset['name']}")
        if output.endswith(ASSETS_SUFFIX) and is_plain_relative(output):
            saved = SavedFile(to_path(asset["name"]), asset["sha256"], 0)
            files.setdefault(output, []).append(saved)
    return {output: artifact_digest(own) for output, own in files.items()}


def _adopt(ledger: Ledger, stem: str, digests: dict[str, Digest | None]) -> None:
    """What the ledger does know is better evidence, as the file may have been edited since."""
    ledger.own(stem, {o: digest for o, digest in digests.items() if o not in ledger.written})
