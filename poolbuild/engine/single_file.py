"""Converts or inspects one file that the user names by its path."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from poolbuild import file_roles
from poolbuild.engine.cache.local import open_cache
from poolbuild.engine.cache.tiers import with_remote
from poolbuild.engine.inputs.digests import Digests, artifact_digest
from poolbuild.engine.inputs.keys import artifact_key
from poolbuild.engine.inputs.snapshot import (
    Snapshot,
    SourceChanged,
    find_samples,
    take_snapshot,
    with_samples,
    with_tokenizer,
)
from poolbuild.engine.obtainer import Obtainer, SharedWork, Wanted
from poolbuild.engine.outcomes import as_model_error
from poolbuild.engine.outputs.strangers import is_litter, leaves, set_aside
from poolbuild.engine.session import Session
from poolbuild.engine.unused_settings import check_unused_settings, notes_on_unused_settings
from poolbuild.engine.whole_files import locked, put_in_place, remove
from poolbuild.errors import ModelError, UsageError, did_you_mean, listing
from poolbuild.project.file_globs import expand
from poolbuild.project.file_names import folded, to_text
from poolbuild.project.model import Model
from poolbuild.project.remote_address import chosen_remote
from poolbuild.project.root import is_within
from poolbuild.results import Artifact, ModelResult, Observer, Status
from poolbuild.targets import TARGETS, is_bundle


def _target_named_by(destination: str) -> str:
    extension = os.path.splitext(destination)[1][1:].lower()
    if extension not in TARGETS:
        remedy = f"{did_you_mean(extension, TARGETS)} end it in one of {listing(TARGETS)}"
        raise UsageError("the extension names no target", remedy.strip(), file=destination)
    return extension


def convert_one(
    model: Model, destination: str, session: Session, *, depfile: str | None, force: bool
) -> ModelResult:
    """The destination is always written anew, as Make expects of a recipe."""
    started, target = time.perf_counter(), _target_named_by(destination)
    model = model.for_target(target)._replace(by_target={})
    cache = with_remote(open_cache(), chosen_remote({}, os.getcwd()), Observer())
    result = ModelResult(model.name, "failed", "asked for", source=model.graph.label)
    try:
        digests = Digests()
        snapshot, samples = take_snapshot(model, digests), find_samples(model)
        if model.settings.reads_samples(target):
            snapshot = with_samples(snapshot, samples, digests)
        if is_bundle(target):
            snapshot = with_tokenizer(snapshot, digests)
        _protect_sources(snapshot, destination)
        _refuse_to_replace_folder(destination, target)
        rules = _checked_depfile(snapshot, depfile, destination) if depfile else ""
        with _staging_beside(os.path.abspath(destination)) as staging:
            report = session.observer.calibrating
            shared = SharedWork(cache, session.executor, report, force=force, threads=session.cores)
            obtainer = Obtainer(shared, staging, pools_only=False)
            [got] = obtainer.obtain([Wanted(snapshot, artifact_key(snapshot, target), target)])
            description = obtainer.description(snapshot)
            if isinstance(got, ModelError):
                raise got
            if isinstance(description, ModelError):
                raise description
            check_unused_settings(snapshot, description)
            notes = notes_on_unused_settings(model, target, pools_only=False)
            warnings = (*notes, *description.warnings, *got.made.warnings)
            if depfile:
                from poolbuild.engine.outputs.depfile import write_depfile

                write_depfile(depfile, rules)
            warnings += tuple(_make_room(destination, target))
            put_in_place(str(got.staged), destination)
        if depfile:
            # It may lie in a folder that the depfile lists, and must be no older than that.
            os.utime(destination)
        status: Status = "built" if got.was_converted else "restored"
        artifact = Artifact(target, to_text(destination), artifact_digest(got.made.files), status)
        result = result._replace(status=status, warnings=warnings, artifacts=(artifact,))
    except SourceChanged:
        result = result.failing(ModelError("it changed while it was converted", "convert it again"))
    except (ModelError, OSError) as error:
        result = result.failing(as_model_error(error))
    warnings = tuple(dict.fromkeys((*result.warnings, *cache.finish())))
    return result._replace(warnings=warnings, seconds=time.perf_counter() - started)


def _protect_sources(snapshot: Snapshot, written: str) -> None:
    for file in snapshot.every_file.values():
        is_same = os.path.exists(written) and os.path.samestat(os.stat(written), file.status)
        if is_same or is_within(os.path.realpath(file.location.path), os.path.realpath(written)):
            cause = f"writing it would overwrite the source {file.location.label}"
            raise UsageError(cause, "choose another path", file=written)


def _checked_depfile(snapshot: Snapshot, depfile: str, destination: str) -> str:
    """Its text, once it is known that writing it will harm nothing."""
    from poolbuild.engine.outputs.depfile import depfile_text, refuse_to_overwrite

    _protect_sources(snapshot, depfile)
    # Folded, as neither need exist yet, and the disk may ignore case.
    one, other = (folded(os.path.realpath(path)) for path in (depfile, destination))
    if is_within(one, other) or is_within(other, one):
        cause = f"the depfile and the output {destination} would overwrite each other"
        raise UsageError(cause, f"give another path, such as {destination}.d", file=depfile)
    refuse_to_overwrite(depfile)
    labels = [file.location.label for file in snapshot.every_file.values()]
    # A folder's time changes when it gains a file, which is how Make sees a new sample or config.
    patterns = snapshot.model.settings.samples if snapshot.samples else ()
    folders = {x.label for each in patterns for x in expand(each, snapshot.model.root).folders}
    if tokenizer := snapshot.files.get(file_roles.TOKENIZER):
        folders.add(os.path.dirname(tokenizer.location.label) or ".")
    return depfile_text(to_text(destination), [*labels, *sorted(folders)])


def _refuse_to_replace_folder(destination: str, target: str) -> None:
    if os.path.isdir(destination):
        names = {name for name in os.listdir(destination) if not is_litter(f"{destination}/{name}")}
        expected = {file.partition("/")[0] for file in TARGETS[target].package_files}
        if names and not (expected and expected <= names):
            cause = "this folder is not a package, so it won't be replaced"
            raise UsageError(cause, "remove it, or choose another path", file=destination)


def _make_room(destination: str, target: str) -> list[str]:
    """Set aside a package that holds more than a conversion writes. Returns warnings."""
    if os.path.islink(destination) or not os.path.isdir(destination):
        return []
    ours = {destination, *(f"{destination}/{file}" for file in TARGETS[target].package_files)}
    stranger = next((leaf for leaf in leaves(destination) if leaf not in ours), None)
    if stranger is None:
        return []
    folder, name = os.path.split(destination)
    place = os.path.join(folder, set_aside(folder, name))
    return [to_text(f"poolbuild didn't write {stranger}; moved the package to {place}")]


@contextmanager
def _staging_beside(destination: str) -> Iterator[str]:
    """Its name is fixed, so that the next conversion clears up after one that was killed."""
    parent, name = os.path.split(destination)
    folder = os.path.join(parent, f".{name}.poolbuild")
    with locked(f"{folder}/lock"):
        try:
            remove(f"{folder}/staging")
            os.mkdir(f"{folder}/staging")
            yield f"{folder}/staging"
        finally:
            with suppress(OSError):
                remove(f"{folder}/staging")
                remove(f"{folder}/lock")
                os.rmdir(folder)
