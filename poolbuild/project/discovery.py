"""Decides which of the files in the source folders are models."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from types import MappingProxyType
from typing import NamedTuple

from poolbuild import file_roles
from poolbuild.errors import ModelError, UsageError, describe_os_error, did_you_mean
from poolbuild.project.checkpoints import CHECKPOINT_EXTENSIONS, why_skipped
from poolbuild.project.exports import EXPORTED_FILE, Export, FolderContents
from poolbuild.project.file_names import composed, folded, to_path, to_text
from poolbuild.project.model import (
    ASSETS_SUFFIX,
    Location,
    Model,
    assemble,
    configured,
    output_stem,
    with_table,
)
from poolbuild.project.name_globs import matches, may_match_within
from poolbuild.project.root import Project, is_within
from poolbuild.project.settings import ModelSettings, resolve
from poolbuild.project.walk import Folder, is_excluded, walk
from poolbuild.project.weight_files import Identify, WeightFiles
from poolbuild.sources import FORMAT_BY_EXTENSION, SOURCES, Identity


class Skipped(NamedTuple):
    """A file in a source folder that is listed with a reason, and not built."""

    name: str
    graph: Location
    reason: str
    # Whether that is because the file holds no network, as far as its content shows.
    is_unrecognised: bool = False


class Broken(NamedTuple):
    """A model, or a folder of them, that can't be tried. Its outputs are kept."""

    name: str
    graph: Location
    error: ModelError
    # That of its outputs, if it is a variant. The settings of any other follow from its name.
    stem: str | None = None


Found = Model | Skipped | Broken
# What each export is known to have written in its `{folder}`.
Folders = Mapping[Export, FolderContents | None]
_NONE_FILLED: Folders = MappingProxyType({})
# Each compares a glob with every name.
_MOST_SUGGESTIONS = 5


class _Graph(NamedTuple):
    """A file that holds a network, before it is paired with its weights."""

    name: str
    location: Location
    extension: str
    format: str
    is_training: bool


def discover(project: Project, identify: Identify, folders: Folders = _NONE_FILLED) -> list[Found]:
    return with_exported_models(project, kept_sources(project, walk(project), identify), folders)


def kept_sources(project: Project, folders: Iterable[Folder], identify: Identify) -> list[Found]:
    """What the source folders hold."""
    return [found for folder in folders for found in _sort_folder(project, folder, identify)]


def with_exported_models(
    project: Project, kept: Iterable[Found], folders: Folders = _NONE_FILLED
) -> list[Found]:
    """Every model and variant, sorted by name. No name is there twice."""
    rivals: dict[str, list[Found]] = {}
    skipped, has_variants = [], any("variants" in table for table in project.every_table)
    exported = (exported_models(project, export, folders.get(export)) for export in project.exports)
    for found in sorted(chain(kept, *exported), key=_gives_way):
        if _gives_way(found) and (other := rivals.get(found.name)) and not _gives_way(other[0]):
            reason = f"it has the name of {_in_words(other[0])}; rename it to build it too"
            found = Skipped(found.name, found.graph, reason)
        if isinstance(found, Skipped):
            skipped.append(found)
            continue
        for each in (found, *(variants_of(project, found) if has_variants else ())):
            rivals.setdefault(each.name, []).append(each)

    by_stem: dict[str, list[Found]] = {}
    on_disk = folded if _output_ignores_case(project) else str
    for found in (_only_source(project, group) for group in rivals.values()):
        by_stem.setdefault(on_disk(stem_of(project, found)), []).append(found)
    asset_folders: dict[str, set[str]] = {}
    for stem, owner in _owners_of_assets(chain(*by_stem.values())):
        asset_folders.setdefault(on_disk(stem + ASSETS_SUFFIX), set()).add(owner)
    by_name = {
        found.name: _with_own_outputs(found, stem_of(project, found), stem, by_stem, asset_folders)
        for stem, group in by_stem.items()
        for found in group
    }
    for found in skipped:
        name = found.graph.label if found.name in by_name else found.name
        by_name[name] = found._replace(name=name)
    return [by_name[name] for name in sorted(by_name)]


def _gives_way(found: Found) -> bool:
    return isinstance(found, Model) and SOURCES[found.format].gives_way


def exported_models(
    project: Project, export: Export, contents: FolderContents | None
) -> list[Model]:
    """The models whose sources an export makes. Their files are there only once it has run."""
    source = f"{project.export_folder(export)}/source"
    if not export.fills_a_folder:
        return [_exported_model(project, export, export.name, f"{source}/{EXPORTED_FILE}")]
    if contents is None:
        files = {file_roles.GRAPH: Location(source, project.label(source))}
        return [Model(f"{export.name}/", "onnx", files, resolve({}), export=export)]
    return [
        _exported_model(project, export, name.rpartition(".")[0], path)._replace(
            exported_assets=contents.assets
        )
        for graph in contents.graphs
        for name, path in [(f"{export.name}/{graph}", f"{source}/{to_path(graph)}")]
        if not _is_left_out(project, export, name)
    ]


def _is_left_out(project: Project, export: Export, path: str) -> bool:
    """Whether `exclude` has this "NAME/FILE", or a folder between the two."""
    while path != export.name:
        if is_excluded(project, f"{project.root}/{to_path(path)}", path):
            return True
        path = os.path.dirname(path)
    return False


def _exported_model(project: Project, export: Export, name: str, path: str) -> Model:
    files, settings = (
        {file_roles.GRAPH: Location(path, project.label(path))},
        project.settings_for(name),
    )
    model = Model(name, "onnx", files, settings, root=project.root, export=export)
    if export.fills_a_folder:
        copies = f"{project.output}/{to_path(export.name)}{ASSETS_SUFFIX}"
        model = model._replace(exported_copies=(copies, f"{project.export_folder(export)}/source"))
    written = project.model_tables.get(name)
    return with_table(configured(model, settings), project.table_header(name), written)


def variants_of(project: Project, found: Model | Broken) -> Iterator[Model | Broken]:
    """Those of a source that can't be tried fail as it does, and so keep their outputs."""
    written = project.model_tables.get(found.name, {}).get("variants", {})
    for variant, table in () if found.name.endswith("/") else project.variants_of(found.name):
        name = f"{found.name}-{variant}"
        if isinstance(found, Broken):
            yield found._replace(name=name, stem=output_stem(name, table))
            continue
        model = configured(found._replace(name=name, variant_of=found.name), resolve(table))
        header = project.table_header(found.name, variant)
        yield with_table(model, header, written.get(variant))


def stem_of(project: Project, found: Found) -> str:
    if not isinstance(found, Skipped) and found.stem:
        return found.stem
    return output_stem(found.name, project.table_for(found.name))


def shard_of(chosen: list[Found], index: int, count: int) -> list[Found]:
    """Deals the sources out in order of name, so they split alike on every machine.

    Variants stay with their model, as they share its reading.
    """
    # A stray file that is skipped must not shift the models after it.
    in_order = sorted(chosen, key=lambda found: isinstance(found, Skipped))
    dealt = set(list(dict.fromkeys(found.graph for found in in_order))[index - 1 :: count])
    return [found for found in chosen if found.graph in dealt]


def select(everything: list[Found], patterns: Sequence[str]) -> list[Found]:
    """Those that a name, a glob or the path of their graph asks for. No pattern means all.

    An export's name asks for all of its models.
    """
    if not patterns:
        return everything
    chosen: set[str] = set()
    for pattern in map(to_text, patterns):
        path = os.path.abspath(to_path(pattern))
        names = {
            found.name
            for found in everything
            if _is_named(found, pattern) or composed(pattern) == composed(found.graph.label)
        } or {found.name for found in everything if is_within(path, found.graph.path)}
        if not names:
            known = [found.name for found in everything]
            otherwise = "a model's name is its path under the source folder, less the extension"
            raise UsageError(
                f"no model is named {pattern!r}", did_you_mean(pattern, known, otherwise)
            )
        chosen |= names
    return [found for found in everything if found.name in chosen]


def _is_named(found: Found, pattern: str) -> bool:
    if matches(found.name, pattern):
        return True
    if not (isinstance(found, Model) and found.export and found.export.fills_a_folder):
        return False
    is_possible = found.stands_for_a_folder and may_match_within(found.name, pattern)
    return is_possible or composed(pattern).rstrip("/") == composed(found.export.name)


def unused_tables(project: Project, everything: list[Found]) -> Iterator[str]:
    """A warning for each table of settings that applies to nothing, as a misspelt one would."""
    names = {found.name for found in everything}
    unknown = [x.name for x in everything if isinstance(x, Model) and x.stands_for_a_folder]
    used = {glob for name in names for glob in project.model_tables.globs_for(name)}
    unused = [
        glob
        for glob in project.model_tables
        if glob not in used and not any(may_match_within(folder, glob) for folder in unknown)
    ]
    for place, glob in enumerate(unused):
        warning = f"{project.settings_file}: {project.table_header(glob)} matches no model"
        suggestion = _meant_glob(glob, names) if place < _MOST_SUGGESTIONS else ""
        yield f"{warning}; {suggestion}" if suggestion else warning


def _meant_glob(glob: str, names: set[str]) -> str:
    if any(name.startswith(f"{glob}/") for name in names):
        return f"for the models in that folder, write {glob + '/*'!r}"
    return did_you_mean(glob, names)


def _sort_folder(project: Project, folder: Folder, identify: Identify) -> Iterator[Found]:
    if folder.error:
        place = Location(folder.path, project.label(folder.path))
        yield Broken(
            to_text(folder.prefix) or "/", place, ModelError(*describe_os_error(folder.error))
        )
        return
    graphs = []
    for file in folder.files:
        stem, dot, extension = file.rpartition(".")
        expected = FORMAT_BY_EXTENSION.get(extension := dot + extension.lower())
        if expected is None and extension not in CHECKPOINT_EXTENSIONS:
            continue
        name, path = to_text(folder.prefix + stem), f"{folder.path}/{file}"
        location = Location(path, project.label(path))
        if expected is None:
            yield Skipped(name, location, why_skipped(extension, location.label, project.exports))
            continue
        try:
            found = (
                Identity(*identify(path)) if SOURCES[expected].identifier else Identity(expected)
            )
        except OSError as error:
            cause, remedy = describe_os_error(error)
            yield Broken(name, location, ModelError(error.strerror or cause, remedy))
            continue
        except ModelError as error:
            yield Broken(name, location, error)
            continue
        if found.format is None:
            yield Skipped(name, location, found.reason, is_unrecognised=True)
        else:
            graphs.append(_Graph(name, location, extension, found.format, found.is_training))
    yield from _models_among(graphs, project, WeightFiles(folder.path, folder.files, identify))


def _models_among(graphs: list[_Graph], project: Project, weights: WeightFiles) -> Iterator[Found]:
    """`graphs` are the files of one folder that hold a network."""
    deployed = {graph.format for graph in graphs if not graph.is_training}
    present = {(graph.name, graph.extension) for graph in graphs}
    # By the tables that apply. Neighbours mostly share them, and resolving takes time.
    resolved: dict[tuple[str, ...], ModelSettings] = {}
    for name, location, extension, source_format, is_training in graphs:
        extensions = SOURCES[source_format].graph_extensions
        preferred = extensions[: extensions.index(extension)]
        if is_training and source_format in deployed:
            yield Skipped(name, location, "a training net, with a deploy net beside it")
        elif not any((name, other) in present for other in preferred):
            tables = project.model_tables.globs_for(name)
            if tables not in resolved:
                resolved[tables] = project.settings_for(name)
            model = assemble(name, source_format, location, weights, resolved[tables], project.root)
            written = project.model_tables.get(name)
            yield with_table(model, project.table_header(name), written)


def _only_source(project: Project, group: list[Found]) -> Found:
    if len(group) == 1:
        return group[0]
    labels = " and ".join(map(_in_words, group))
    remedy = "rename one of them, or leave it out with `exclude`"
    error = ModelError(f"{labels} share one name", remedy)
    return Broken(group[0].name, group[0].graph, error, stem_of(project, group[0]))


def _in_words(found: Found) -> str:
    if not isinstance(found, Model):
        return found.graph.label
    source = f"the export {found.export.name!r}" if found.export else found.graph.label
    return f"a variant of {source}" if found.variant_of else source


def _output_ignores_case(project: Project) -> bool:
    """Then paths that differ only in case are one file. Macs share their disks with Linux too."""
    parent, name = os.path.split(project.output)
    with suppress(OSError):
        if name != name.swapcase() and os.path.samefile(
            project.output, f"{parent}/{name.swapcase()}"
        ):
            return True
    return sys.platform == "darwin"


def _owners_of_assets(everything: Iterable[Found]) -> Iterator[tuple[str, str]]:
    """The stem of each folder of assets, and whose it is in words."""
    for model in (found for found in everything if isinstance(found, Model)):
        if model.settings.assets:
            yield model.stem, f"the model {model.name!r}"
        if model.export and (model.exported_assets or model.stands_for_a_folder):
            yield model.export.name, f"the export {model.export.name!r}"


def _clash_with_assets(found: Found, stem: str, folders: dict[str, set[str]]) -> str | None:
    owners = folders.get(stem + ASSETS_SUFFIX, set())
    if len(owners) > 1 and isinstance(found, Model) and found.settings.assets:
        return f"{' and '.join(sorted(owners))} would both put assets in {stem + ASSETS_SUFFIX!r}"
    while stem := os.path.dirname(stem):
        if stem in folders:
            return f"its outputs would lie among the assets of {min(folders[stem])}"
    return None


def _with_own_outputs(
    found: Found,
    own_stem: str,
    stem: str,
    by_stem: dict[str, list[Found]],
    asset_folders: dict[str, set[str]],
) -> Found:
    """The model, or the reason why its outputs would collide with another's."""
    owner, in_pools, _ = stem.partition(".pools/")
    if len(by_stem[stem]) > 1:
        labels = " and ".join(sorted(map(_in_words, by_stem[stem])))
        cause = f"{labels} would both be built as {stem!r}"
    elif in_pools and owner in by_stem:
        cause = f"its outputs would lie among the pools of {by_stem[owner][0].graph.label}"
    elif asset_folders and (clash := _clash_with_assets(found, stem, asset_folders)):
        cause = clash
    else:
        return found
    remedy = "give one of them another `name`, or leave it out with `exclude`"
    return Broken(found.name, found.graph, ModelError(cause, remedy), own_stem)
