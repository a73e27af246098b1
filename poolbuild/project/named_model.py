"""The model that a user names on the command line, with the settings that the project gives it."""

from __future__ import annotations

import os

from poolbuild.errors import UsageError, did_you_mean, listing
from poolbuild.jobs import Json
from poolbuild.project.discovery import (
    Broken,
    Folders,
    Found,
    discover,
    exported_models,
)
from poolbuild.project.file_names import composed, to_text
from poolbuild.project.model import Location, Model, configured, identify_file, model_at, with_table
from poolbuild.project.name_globs import may_match_within
from poolbuild.project.root import Project, is_within
from poolbuild.project.setting_tables import overridden
from poolbuild.project.settings import parse_table, resolve


def model_and_variants(
    project: Project, path: str, flags: Json, folders: Folders
) -> tuple[Model, list[Model]]:
    """`flags` are settings that go over the project's. A file outside the project has no others.

    Unless a file is there, `path` is the name of a model or of a variant.
    """
    over, absolute, asked = parse_table(flags, "model"), os.path.abspath(path), None
    if os.path.isfile(path):
        name = _name_in_project(project, absolute, folders)
    else:
        found = _named(project, path, folders)
        absolute, asked = found.graph.path, found.name
        name = (isinstance(found, Model) and found.variant_of) or found.name
    graph = Location(absolute, project.label(absolute))
    if name is None:
        name = to_text(os.path.splitext(os.path.basename(absolute))[0])
        return model_at(graph, name, resolve(overridden({}, over)), project.root), []
    settings = resolve(overridden(project.table_for(name), over))
    model = model_at(graph, name, settings, project.root, stands_alone=False)
    written, variants = project.model_tables.get(name), []
    for variant, table in project.variants_of(name):
        own = configured(model._replace(name=f"{name}-{variant}"), resolve(overridden(table, over)))
        if own.name == asked:
            own_table = (written or {}).get("variants", {}).get(variant)
            return with_table(own, project.table_header(name, variant), own_table), []
        variants.append(own)
    return with_table(model, project.table_header(name), written), variants


def _name_in_project(project: Project, path: str, folders: Folders) -> str | None:
    for export in project.exports:
        for model in exported_models(project, export, folders.get(export)):
            if model.graph.path == path:
                return model.name
    source = next((each for each in project.sources if is_within(path, each)), None)
    return source and to_text(os.path.relpath(os.path.splitext(path)[0], source))


def _named(project: Project, typed: str, folders: Folders) -> Found:
    everything = discover(project, identify_file, folders)
    by_name, name = {composed(found.name): found for found in everything}, composed(to_text(typed))
    unfilled = (x for x in everything if isinstance(x, Model) and x.stands_for_a_folder)
    found = by_name.get(name) or next(
        (each for each in unfilled if may_match_within(each.name, f"{name}/")), None
    )
    if isinstance(found, Broken):
        raise found.error.at(file=found.graph.label)
    if isinstance(found, Model) and found.export and not os.path.isfile(found.graph.path):
        raise UsageError(f"the export {found.export.name!r} hasn't run yet", "build it first")
    if found:
        return found
    if within := [each for each in by_name if each.startswith(f"{name.rstrip('/')}/")]:
        raise UsageError("is a folder of models", f"name one: {listing(within)}", file=name)
    cause = "is not a file" if os.path.exists(typed) else "no such file, and no model of that name"
    remedy = did_you_mean(name, by_name, "give the name or the path of a model")
    raise UsageError(cause, remedy, file=project.label(os.path.abspath(typed)))
