"""Decides which of the files in the source folders are models."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from poolbuild.errors import ModelError, UsageError, describe_os_error, did_you_mean
from poolbuild.project.globs import matches
from poolbuild.project.model import Location, Model, assemble, output_stem
from poolbuild.project.root import Project
from poolbuild.project.walk import GRAPH_EXTENSIONS, WEIGHT_EXTENSIONS, Folder, walk

# Gives a file's `readers.survey.Identity`, so that the caller can remember it between builds.
Identify = Callable[[str], Sequence[Any]]


class Skipped(NamedTuple):
    name: str
    graph: Location
    reason: str


class Broken(NamedTuple):
    """A model, or a folder of them, that can't be tried. Its outputs are kept."""

    name: str
    graph: Location
    error: ModelError


Found = Model | Skipped | Broken


def discover(project: Project, identify: Identify) -> list[Found]:
    """Sorted by name, and no name is there twice."""
    rivals: dict[str, list[Found]] = {}
    skipped = []
    for folder in walk(project):
        for found in _sort_folder(project, folder, identify):
            if isinstance(found, Skipped):
                skipped.append(found)
            else:
                rivals.setdefault(found.name, []).append(found)
    by_stem: dict[str, list[Found]] = {}
    for found in map(_only_source, rivals.values()):
        by_stem.setdefault(_as_stored(stem_of(project, found)), []).append(found)
    by_name = {
        found.name: _with_own_outputs(found, stem, by_stem)
        for stem, group in by_stem.items()
        for found in group
    }
    for found in skipped:
        name = found.graph.label if found.name in by_name else found.name
        by_name[name] = found._replace(name=name)
    return [by_name[name] for name in sorted(by_name)]


def stem_of(project: Project, found: Found) -> str:
    if isinstance(found, Model):
        return found.stem
    return output_stem(found.name, project.table_for(found.name))


def shard_of(chosen: list[Found], index: int, count: int) -> list[Found]:
    """Deals the models out in order of name, so the same sources split alike on every machine."""
    # A stray file that is skipped must not shift the models after it.
    dealt = sorted(chosen, key=lambda found: isinstance(found, Skipped))[index - 1 :: count]
    return sorted(dealt, key=lambda found: found.name)


def select(everything: list[Found], patterns: Sequence[str]) -> list[Found]:
    """Those that a name, a glob or the path of their graph asks for. No pattern means all."""
    if not patterns:
        return everything
    chosen: set[str] = set()
    for pattern in patterns:
        path = os.path.abspath(pattern)
        names = {
            found.name
            for found in everything
            if matches(found.name, pattern) or pattern == found.graph.label
        } or {found.name for found in everything if found.graph.path == path}
        if not names:
            known = [found.name for found in everything]
            otherwise = "a model's name is its path under the source folder, less the extension"
            raise UsageError(
                f"no model is named {pattern!r}", did_you_mean(pattern, known, otherwise)
            )
        chosen |= names
    return [found for found in everything if found.name in chosen]


def unused_tables(project: Project, everything: list[Found]) -> Iterator[str]:
    """A warning for each table of settings that applies to nothing, as a misspelt one would."""
    names = {found.name for found in everything}
    for pattern, _ in project.model_tables:
        if pattern not in names and not any(matches(name, pattern) for name in names):
            warning = f"{project.settings_file}: {project.table_header(pattern)} matches no model"
            suggestion = did_you_mean(pattern, names)
            yield f"{warning}; {suggestion}" if suggestion else warning


def _sort_folder(project: Project, folder: Folder, identify: Identify) -> Iterator[Found]:
    if folder.error:
        place = Location(folder.path, project.label(folder.path))
        yield Broken(folder.prefix or "/", place, ModelError(*describe_os_error(folder.error)))
        return
    graphs = []
    for file in folder.files:
        stem, dot, extension = file.rpartition(".")
        extension = dot + extension.lower()
        if extension not in GRAPH_EXTENSIONS:
            continue
        name, path = folder.prefix + stem, f"{folder.path}/{file}"
        graph = Location(path, project.label(path))
        try:
            kind, reason, is_training = (
                ("onnx", "", False) if extension == ".onnx" else identify(path)
            )
        except OSError as error:
            cause, remedy = describe_os_error(error)
            yield Broken(name, graph, ModelError(error.strerror or cause, remedy))
            continue
        except ModelError as error:
            yield Broken(name, graph, error)
            continue
        if kind is None:
            yield Skipped(name, graph, reason)
        else:
            graphs.append((name, graph, extension, kind, is_training))

    has_deploy_net = any(kind == "caffe" and not training for *_, kind, training in graphs)
    binary_graphs = {name for name, _, extension, *_ in graphs if extension == ".pb"}
    weight_extensions = tuple(WEIGHT_EXTENSIONS.values())
    weights = [file for file in folder.files if file.lower().endswith(weight_extensions)]
    for name, graph, extension, kind, is_training in graphs:
        if is_training and has_deploy_net:
            yield Skipped(name, graph, "a training net, with a deploy net beside it")
        elif extension != ".json" or name not in binary_graphs:
            model = assemble(name, kind, graph, weights, project.settings_for(name), project.root)
            yield model._replace(settings_table=project.table_header(name))


def _only_source(group: list[Found]) -> Found:
    if len(group) == 1:
        return group[0]
    labels = " and ".join(found.graph.label for found in group)
    remedy = "rename one of them, or leave it out with `exclude`"
    return Broken(group[0].name, group[0].graph, ModelError(f"{labels} share one name", remedy))


def _as_stored(stem: str) -> str:
    """On a Mac, paths that differ only in case are one file."""
    return stem.casefold() if sys.platform == "darwin" else stem


def _with_own_outputs(found: Found, stem: str, by_stem: dict[str, list[Found]]) -> Found:
    """The model, or the reason why its outputs would collide with another's."""
    owner, in_pools, _ = stem.partition(".pools/")
    if len(by_stem[stem]) > 1:
        labels = " and ".join(sorted(rival.graph.label for rival in by_stem[stem]))
        cause = f"{labels} would both be built as {stem!r}"
    elif in_pools and owner in by_stem:
        cause = f"its outputs would lie among the pools of {by_stem[owner][0].graph.label}"
    else:
        return found
    remedy = "give one of them another `name`, or leave it out with `exclude`"
    return Broken(found.name, found.graph, ModelError(cause, remedy))
