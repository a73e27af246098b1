"""A model's files as they were at one moment."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

from poolbuild import file_roles
from poolbuild.engine.inputs.digests import SETTLING_NS, Digests, hash_file, signature, signature_at
from poolbuild.errors import ModelError, describe_os_error
from poolbuild.jobs import ArtifactOptions, Digest, Source, SourceFile
from poolbuild.project.file_names import composed, to_path
from poolbuild.project.model import Location, Model, identify_file, tokenizer_files
from poolbuild.sources import SOURCES
from poolbuild.targets import TARGETS, is_bundle

# Where timestamps have fractions of a second, they tick at least this often.
_FINE_TICK_NS = 50_000_000


class SourceChanged(Exception):
    """A file changed while it was being read, so whatever came of it is void."""


class FileState(NamedTuple):
    """One file's digest, and the metadata that it had when it was hashed."""

    location: Location
    sha256: Digest
    status: os.stat_result
    hashed_at_ns: int

    def is_unchanged(self) -> bool:
        path = self.location.path
        if signature_at(path) != signature(self.status):
            return False
        return _shows_edits(self.status, self.hashed_at_ns) or hash_file(path) == self.sha256

    def to_source_file(self) -> SourceFile:
        return _source_file(self.location, self.status)


def _shows_edits(status: os.stat_result, after_ns: int) -> bool:
    """Whether an edit after that time would change its signature."""
    changed_at = status.st_ctime_ns
    return after_ns - changed_at > (_FINE_TICK_NS if changed_at % 1_000_000_000 else SETTLING_NS)


def _source_file(location: Location, status: os.stat_result) -> SourceFile:
    from pathlib import Path

    return SourceFile(Path(location.path), location.label, signature(status))


def _source(model: Model, files: dict[str, SourceFile]) -> Source:
    remedies = model.settings_table, model.weight_candidates, model.has_settings_table
    return Source(model.format, files, *remedies)


class Snapshot(NamedTuple):
    """A model and the digests of its files, by role. Every key is computed from one."""

    model: Model
    files: dict[str, FileState]
    # By role, in order. Empty unless the work at hand needs them, as they may be many.
    samples: dict[str, FileState]
    # See `ArtifactOptions`.
    keeps_levels: bool | None = None
    widens_halves: bool = False
    # For each target that has settings of its own, if the work at hand needs that target.
    by_target: Mapping[str, Snapshot] = MappingProxyType({})

    def for_target(self, target: str) -> Snapshot:
        return self.by_target[target] if target in self.model.by_target else self

    @property
    def options(self) -> ArtifactOptions:
        return self.model.settings.options._replace(
            keeps_levels=self.keeps_levels, widens_halves=self.widens_halves
        )

    def options_for(self, target: str) -> ArtifactOptions:
        return TARGETS[target].used_options(self.for_target(target).options)

    @property
    def size(self) -> int:
        return sum(file.status.st_size for file in self.files.values())

    @property
    def every_file(self) -> dict[str, FileState]:
        return self.files | self.samples

    def files_for(self, product: str | None) -> dict[str, FileState]:
        """Only a bundle is made from a tokenizer's files."""
        unread = {} if is_bundle(product) else file_roles.of_kinds(self.files, file_roles.TOKENIZER)
        return {role: file for role, file in self.files.items() if role not in unread}

    def source(self, *, with_samples: bool = False) -> Source:
        chosen = self.every_file if with_samples else self.files
        return _source(self.model, {role: x.to_source_file() for role, x in chosen.items()})

    def confirm(self) -> None:
        if not all(file.is_unchanged() for file in self.every_file.values()):
            raise SourceChanged


def take_snapshot(model: Model, digests: Digests, *, needs_weights: bool = True) -> Snapshot:
    if file_roles.LABELS in model.files:
        check_reach(model, file_roles.LABELS, model.files[file_roles.LABELS], digests)
    files = {
        role: read_state(location, digests)
        for role, location in model.files.items()
        if needs_weights or role != file_roles.WEIGHTS or os.path.exists(location.path)
    }
    for role, location in _external_files(model, files[file_roles.GRAPH].status, digests):
        files[role] = read_state(location, digests)
    weights = partial(_weights_are, model, files[file_roles.GRAPH], digests)
    options = model.settings.options
    widens_halves = options.precision == "fp32" and weights("has_halves")
    return Snapshot(model, files, {}, _keeps_levels(options, weights), widens_halves)


def _external_files(
    model: Model, status: os.stat_result, digests: Digests
) -> Iterator[tuple[str, Location]]:
    """`status` is the graph's. A missing file is left out, and the reader says so."""
    if SOURCES[model.format].external_files:
        for name in digests.fact(model.graph.path, status, "external", _external):
            location = model.graph.beside(name)
            check_reach(model, file_roles.EXTERNAL, location, digests)
            if os.path.isfile(location.path):
                yield file_roles.named(file_roles.EXTERNAL, name), location


def steady_source(model: Model, digests: Digests) -> Source | None:
    """The files to read, before any is hashed. None unless their signatures stand for them."""
    now, locations = time.time_ns(), file_roles.of_kinds(model.files, *file_roles.READ)
    try:
        locations |= _external_files(model, digests.stat_source(model.graph.path), digests)
        files = {role: (x, digests.stat_source(x.path)) for role, x in locations.items()}
    except (ModelError, OSError):
        return None
    if not all(_shows_edits(status, now) for _, status in files.values()):
        return None
    return _source(model, {role: _source_file(*file) for role, file in files.items()})


def with_tokenizer(snapshot: Snapshot, digests: Digests) -> Snapshot:
    """For the targets that bundle one. No other reads these files."""
    files = dict(snapshot.files)
    for role, location in tokenizer_files(snapshot.model).items():
        check_reach(snapshot.model, file_roles.TOKENIZER, location, digests)
        if role == file_roles.TOKENIZER or os.path.lexists(location.path):
            files[role] = read_state(location, digests)
    return snapshot._replace(files=files)


def check_reach(model: Model, kind: str, location: Location, digests: Digests) -> None:
    """Comes before the file is read, so that none of a refused one gets anywhere."""
    # Imported here, so that a build without such files doesn't pay for it.
    from poolbuild.project.reach import check_external_data, check_named_file

    # Watching must notice when a missing file arrives, or a refused link is replaced.
    digests.sources_seen[location.path] = signature_at(location.path)
    if not digests.sources_seen[location.path]:
        return
    if kind == file_roles.EXTERNAL:
        check_external_data(model, location)
    else:
        check_named_file(model, location, kind)


def _keeps_levels(options: ArtifactOptions, weights: Callable[[str], bool]) -> bool | None:
    """The graph is looked into only under the settings that mean more for a quantised one."""
    wants_floats = options.precision in ("fp16", "fp32")
    names_layers = options.keep_fp32 or options.layer_precision
    is_quantized = (wants_floats or names_layers) and weights("is_quantized")
    return not wants_floats if is_quantized else None


def _weights_are(model: Model, graph: FileState, digests: Digests, question: str) -> bool:
    def look(path: str) -> bool:
        from pathlib import Path

        from poolbuild.readers.survey import weights_are

        return weights_are(question, Path(path))

    if not SOURCES[model.format].weight_marks:
        return False
    return bool(digests.fact(graph.location.path, graph.status, question, look))


def find_samples(model: Model) -> dict[str, Location]:
    """By role, in order. Raises ModelError for a glob that matches no file."""
    found: dict[str, Location] = {}
    for pattern in model.settings.samples:
        from poolbuild.project.file_globs import expand

        if not (matching := expand(pattern, model.root).files):
            remedy = "correct it: it starts from the project root, and only ** crosses folders"
            if os.path.isdir(os.path.join(model.root, to_path(pattern))):
                remedy = f"for the files in that folder, write {pattern.rstrip('/')}/*"
            cause = f"samples: {pattern!r} matches no file"
            raise ModelError(cause, remedy, file=model.graph.label)
        found |= {file_roles.named(file_roles.SAMPLE, composed(x.label)): x for x in matching}
    return dict(sorted(found.items()))


def with_samples(snapshot: Snapshot, samples: dict[str, Location], digests: Digests) -> Snapshot:
    return snapshot._replace(samples={role: read_state(x, digests) for role, x in samples.items()})


def read_state(location: Location, digests: Digests) -> FileState:
    try:
        now, status = time.time_ns(), digests.stat_source(location.path)
        digest = digests.fact(location.path, status, "sha256", hash_file)
    except OSError as error:
        cause, remedy = describe_os_error(error)
        if isinstance(error, FileNotFoundError) and os.path.islink(location.path):
            raise ModelError(
                "a link to a file that isn't there",
                "fetch the file (`git annex get`, `dvc pull`), or remove the link",
                file=location.label,
            ) from None
        raise ModelError(error.strerror or cause, remedy, file=location.label) from None
    return FileState(location, digest, status, now)


def identify_source(digests: Digests, path: str) -> Any:
    return digests.fact(path, digests.stat_source(path), "identity", identify_file)


def _external(path: str) -> list[str]:
    from pathlib import Path

    from poolbuild.readers.survey import external_locations

    return external_locations(Path(path))
