"""Decides which of the files in the source folders are models."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from poolbuild.errors import ModelError, UsageError, describe_os_error, did_you_mean
from poolbuild.project.globs import matches
from poolbuild.project.model import Location, Model, assemble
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
                # On a Mac, names that differ only in case would share their outputs.
                name = found.name.casefold() if sys.platform == "darwin" else found.name
                rivals.setdefault(name, []).append(found)
    by_name = {group[0].name: _settle(group, rivals) for group in rivals.values()}
    for found in skipped:
        name = found.graph.label if found.name in by_name else found.name
        by_name[name] = found._replace(name=name)
    return [by_name[name] for name in sorted(by_name)]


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


def _settle(group: list[Found], rivals: dict[str, list[Found]]) -> Found:
    """The one source of a name, or the reason why its outputs would collide with others."""
    first = group[0]
    remedy = "rename one of them, or leave it out with `exclude`"
    if len(group) > 1:
        labels = " and ".join(found.graph.label for found in group)
        return Broken(first.name, first.graph, ModelError(f"{labels} share one name", remedy))
    owner, in_pools, _ = first.name.partition(".pools/")
    if in_pools and owner in rivals:
        cause = f"its outputs would lie among the pools of {rivals[owner][0].graph.label}"
        return Broken(first.name, first.graph, ModelError(cause, remedy))
    return first
