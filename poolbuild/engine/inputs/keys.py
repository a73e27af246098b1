"""Keys: digests of everything that shapes a result. No name or path is among it."""

from __future__ import annotations

import json
import os
import sys
from hashlib import sha256

from poolbuild import file_roles
from poolbuild.engine.inputs.snapshot import Snapshot
from poolbuild.engine.inputs.tools import distributions, tools_digest
from poolbuild.jobs import ArtifactOptions, Digest, Key
from poolbuild.sources import SOURCES
from poolbuild.targets import TARGETS

# Prefixes, as several come in variants such as onnxruntime_gpu.
_RUNTIMES = ("ai_edge_litert", "coreai", "mnn", "onert", "onnxruntime", "opencv", "tflite")


def description_key(snapshot: Snapshot, *, pools_only: bool) -> Key:
    return _key("description", _what_is_read(snapshot), pools_only)


def artifact_key(snapshot: Snapshot, target: str, *, pools_only: bool = False) -> Key:
    """With `pools_only`, that of all its pools' artifacts together, which no sample shapes."""
    snapshot = snapshot.for_target(target)
    files = {
        role: file.sha256
        for role, file in snapshot.files_for(target).items()
        if role != file_roles.LABELS or "labels" in TARGETS[target].holds
    }
    options = snapshot.options_for(target)
    is_sampled = not pools_only and snapshot.model.settings.reads_samples(target)
    samples = samples_key(snapshot) if is_sampled else None
    return _key(
        "artifact", _what_is_read(snapshot), files, options, target, library_of(target), samples
    )


def calibration_key(snapshot: Snapshot) -> Key:
    """One calibration serves every target, and outlasts a change to keep-fp32 or to the names."""
    files = _digests(snapshot, file_roles.CALIBRATED)
    options = snapshot.model.settings.options
    fed = options.image_inputs, options.state
    return _key("calibration", _what_is_read(snapshot), files, fed, samples_key(snapshot))


def statistics_key(snapshot: Snapshot) -> Key:
    return _key("statistics", calibration_key(snapshot))


def library_of(target: str) -> str | None:
    """The installed version of the library that writes this target, as "coreai_core-1.0.0b3"."""
    library = TARGETS[target].library if target in TARGETS else None
    return library and next((x for x in distributions() if x.startswith(f"{library}-")), None)


def samples_key(snapshot: Snapshot) -> Key:
    files = snapshot.samples.values()
    assert files or not snapshot.model.settings.samples, "the snapshot was taken without them"
    has_pictures = not all(file.location.label.endswith(".npz") for file in files)
    decoder = [name for name in distributions() if has_pictures and name.startswith("pillow")]
    return _key("samples", [file.sha256 for file in files], decoder)


def pool_key(pool_digest: str, options: ArtifactOptions, target: str) -> Key:
    return _key("pool", pool_digest, TARGETS[target].precision(options), target, library_of(target))


def verdict_key(
    artifact: Key,
    pool: int | None,
    digest: Digest | None,
    inputs: Digest | Key | None,
    tolerance: float | None,
) -> Key:
    """`inputs` is the digest of the inputs file, or the key of the samples."""
    system = os.uname()
    # On a Mac, Core ML itself comes with the system's release.
    release = system.release if sys.platform == "darwin" else ""
    runtimes = [name for name in distributions() if name.startswith(_RUNTIMES)]
    platform = (system.sysname, system.machine, release)
    return _key("verdict", artifact, pool, digest, inputs, tolerance, platform, runtimes)


def error_key(artifact: str) -> Key:
    """By an artifact's digest alone, which is all that a lock has of an earlier one."""
    return Key(sha256(f"error 1 {artifact}".encode()).hexdigest())


def _what_is_read(snapshot: Snapshot) -> object:
    """All that decides which graph a reader gives. Labels and mean images are applied later."""
    model, options = snapshot.model, snapshot.model.settings.read_options
    if not SOURCES[model.format].loses_facts:
        options = options._replace(average_divisor=None, resize_grid=None, lrn_size=None)
    if not SOURCES[model.format].has_signatures:
        options = options._replace(signature=None, variable_tensors=None)
    if options.decoder:
        options = options._replace(decoder=options.decoder._replace(tokenizer=None))
    return model.format, _digests(snapshot, file_roles.READ), options


def _digests(snapshot: Snapshot, kinds: tuple[str, ...]) -> dict[str, Digest]:
    return {role: file.sha256 for role, file in file_roles.of_kinds(snapshot.files, *kinds).items()}


def _key(*parts: object) -> Key:
    return Key(sha256(json.dumps([tools_digest(), *parts], sort_keys=True).encode()).hexdigest())
