"""The model that a user names on the command line, with the settings that the project gives it."""

from __future__ import annotations

import os

from poolbuild.errors import UsageError
from poolbuild.jobs import Json
from poolbuild.project.discovery import exported_model
from poolbuild.project.file_names import to_text
from poolbuild.project.model import Location, Model, configured, model_at, with_table
from poolbuild.project.root import Project, is_within
from poolbuild.project.setting_tables import overridden
from poolbuild.project.settings import parse_table, resolve


def model_and_variants(project: Project, path: str, flags: Json) -> tuple[Model, list[Model]]:
    """`flags` are settings that go over the project's. A file outside the project has no others."""
    over = parse_table(flags, "model")
    absolute, name = _in_project(project, path)
    graph = Location(absolute, project.label(absolute))
    if name is None:
        name = to_text(os.path.splitext(os.path.basename(absolute))[0])
        return model_at(graph, name, resolve(overridden({}, over)), project.root), []
    settings = resolve(overridden(project.table_for(name), over))
    model = model_at(graph, name, settings, project.root, stands_alone=False)
    variants = [
        configured(model._replace(name=f"{name}-{variant}"), resolve(overridden(table, over)))
        for variant, table in project.variants_of(name)
    ]
    written = dict(project.model_tables).get(name)
    return with_table(model, project.table_header(name), written), variants


def _in_project(project: Project, path: str) -> tuple[str, str | None]:
    """The absolute path of the graph, and its model's name if it is one of the project's."""
    absolute = os.path.abspath(path)
    for export in project.exports:
        exported = exported_model(project, export).graph.path
        if absolute == exported or (to_text(path) == export.name and not os.path.isfile(path)):
            if not os.path.isfile(exported):
                raise UsageError(f"the export {export.name!r} hasn't run yet", "build it first")
            return exported, export.name
    source = next((each for each in project.sources if is_within(absolute, each)), None)
    return absolute, source and to_text(os.path.relpath(os.path.splitext(absolute)[0], source))
