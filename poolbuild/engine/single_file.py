"""Converts or inspects one file that the user names by its path."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from poolbuild import file_roles
from poolbuild.engine.cache.local import open_cache
from poolbuild.engine.cache.tiers import with_remote
from poolbuild.engine.inputs.assets import AssetFolder, copy_assets, read_assets
from poolbuild.engine.inputs.digests import Digests, artifact_digest
from poolbuild.engine.inputs.keys import artifact_key
from poolbuild.engine.inputs.snapshot import (
    FileState,
    Snapshot,
    SourceChanged,
    find_samples,
    take_snapshot,
    with_samples,
    with_tokenizer,
)
from poolbuild.engine.obtainer import Obtainer, SharedWork, Wanted
from poolbuild.engine.offered_settings import with_open_offers
from poolbuild.engine.outcomes import as_model_error
from poolbuild.engine.outputs.strangers import is_litter, leaves, set_aside
from poolbuild.engine.session import Session
from poolbuild.engine.size_limit import size_error
from poolbuild.engine.unused_settings import check_unused_settings, notes_on_unused_settings
from poolbuild.engine.whole_files import locked, put_in_place, remove
from poolbuild.errors import ModelError, UsageError, did_you_mean, listing
from poolbuild.project.file_globs import Matches, expand
from poolbuild.project.file_names import folded, to_path, to_text
from poolbuild.project.model import ASSETS_SUFFIX, Model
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
        digests.on_long_read = partial(session.read_ahead, model, digests)
        snapshot, samples = take_snapshot(model, digests), find_samples(model)
        if model.settings.reads_samples(target):
            snapshot = with_samples(snapshot, samples, digests)
        if is_bundle(target):
            snapshot = with_tokenizer(snapshot, digests)
        assets = _assets_beside(model, destination, digests)
        read = [*snapshot.every_file.values(), *assets.files.values()]
        for written in (destination, *([assets.output] if assets.files else ())):
            _protect_sources(read, written)
        _refuse_to_replace_folder(destination, target)
        rules = _checked_depfile(snapshot, assets, depfile, destination) if depfile else ""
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
            if too_large := size_error(model, target, got.made):
                raise too_large
            check_unused_settings(snapshot, description)
            notes = notes_on_unused_settings(model, target, pools_only=False)
            warnings = (*notes, *with_open_offers(description.warnings, model), *got.made.warnings)
            if depfile:
                from poolbuild.engine.outputs.depfile import write_depfile

                write_depfile(depfile, rules)
            warnings += tuple(_place_assets(assets) if assets.files else ())
            if os.path.isdir(destination) and not os.path.islink(destination):
                warnings += tuple(_make_room(destination, TARGETS[target].package_files))
            put_in_place(str(got.staged), destination)
        if depfile:
            # It may lie in a folder that the depfile lists, and must be no older than that.
            os.utime(destination)
        status: Status = "built" if got.was_converted else "restored"
        artifact = Artifact(target, to_text(destination), artifact_digest(got.made.files), status)
        result = result._replace(
            status=status, warnings=warnings, artifacts=(artifact,), assets=_copies(assets)
        )
    except SourceChanged:
        result = result.failing(ModelError("it changed while it was converted", "convert it again"))
    except (ModelError, OSError) as error:
        result = result.failing(as_model_error(error))
    warnings = tuple(dict.fromkeys((*result.warnings, *cache.finish())))
    return result._replace(warnings=warnings, seconds=time.perf_counter() - started)


def _assets_beside(model: Model, destination: str, digests: Digests) -> AssetFolder:
    folder = os.path.splitext(destination)[0] + ASSETS_SUFFIX
    files = read_assets(model, lambda x: _matching(model, x, folder, destination).files, digests)
    return AssetFolder("", folder, files)


def _matching(model: Model, pattern: str, *written: str) -> Matches:
    from poolbuild.engine.inputs.users_files import matching

    return matching(pattern, model.root, set(map(os.path.abspath, written)), with_hidden=False)


def _copies(assets: AssetFolder) -> tuple[str, ...]:
    return tuple(f"{to_text(assets.output)}/{name}" for name in assets.files)


def _place_assets(assets: AssetFolder) -> list[str]:
    """Returns warnings. Each target's conversion gives the same folder, which is written once."""
    with _staging_beside(os.path.abspath(assets.output)) as staging:
        if Digests().output(assets.output) == assets.digest:
            return []
        copy_assets(assets.files, staged := f"{staging}/assets")
        is_taken = os.path.lexists(assets.output)
        warnings = _make_room(assets.output, map(to_path, assets.files)) if is_taken else []
        put_in_place(staged, assets.output)
    return warnings


def _protect_sources(read: Iterable[FileState], written: str) -> None:
    for file in read:
        is_same = os.path.exists(written) and os.path.samestat(os.stat(written), file.status)
        if is_same or is_within(os.path.realpath(file.location.path), os.path.realpath(written)):
            cause = f"writing it would overwrite the source {file.location.label}"
            raise UsageError(cause, "choose another path", file=written)


def _checked_depfile(
    snapshot: Snapshot, assets: AssetFolder, depfile: str, destination: str
) -> str:
    """Its text, once it is known that writing it will harm nothing."""
    from poolbuild.engine.outputs.depfile import depfile_text, refuse_to_overwrite

    model, read = snapshot.model, [*snapshot.every_file.values(), *assets.files.values()]
    _protect_sources(read, depfile)
    for output in (destination, *([assets.output] if assets.files else ())):
        # Folded, as neither need exist yet, and the disk may ignore case.
        one, other = (folded(os.path.realpath(path)) for path in (depfile, output))
        if is_within(one, other) or is_within(other, one):
            cause = f"the depfile and the output {output} would overwrite each other"
            raise UsageError(cause, f"give another path, such as {destination}.d", file=depfile)
    refuse_to_overwrite(depfile)
    # The copies are listed too, so that losing one runs the rule again.
    labels = dict.fromkeys([*(file.location.label for file in read), *_copies(assets)])
    # A folder's time changes when it gains a file, which is how Make sees a new one.
    globs = [expand(x, model.root) for x in (model.settings.samples if snapshot.samples else ())]
    globs += [_matching(model, x, assets.output, destination) for x in model.settings.assets]
    folders = {folder.label for each in globs for folder in each.folders}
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


def _make_room(destination: str, files: Iterable[str]) -> list[str]:
    """Set aside what lies in a folder's place, unless it holds only these. Returns warnings."""
    ours = {f"{destination}/{file}" for file in files}
    if os.path.isdir(destination) and not os.path.islink(destination):
        ours.add(destination)
    stranger = next((leaf for leaf in leaves(destination) if leaf not in ours), None)
    if stranger is None:
        return []
    folder, name = os.path.split(destination)
    place = os.path.join(folder, set_aside(folder, name))
    return [to_text(f"poolbuild didn't write {stranger}; moved {name} to {place}")]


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
