"""A model as the project knows it: its name, its files and its settings."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from poolbuild.errors import ModelError, UsageError
from poolbuild.jobs import Json
from poolbuild.project.settings import ModelSettings
from poolbuild.project.walk import GRAPH_EXTENSIONS, WEIGHT_EXTENSIONS, is_model_file


class Location(NamedTuple):
    path: str
    # How messages and manifests name it.
    label: str

    def beside(self, name: str) -> Location:
        path, label = (os.path.join(os.path.dirname(own), name) for own in self)
        return Location(path, os.path.normpath(label))


class Model(NamedTuple):
    name: str
    format: str
    # By role. ONNX's external data isn't here: only the graph's content names it.
    files: dict[str, Location]
    settings: ModelSettings
    settings_table: str | None = None
    weight_candidates: tuple[str, ...] = ()

    @property
    def graph(self) -> Location:
        return self.files["graph"]

    @property
    def stem(self) -> str:
        return output_stem(self.name, self.settings.shown)


def output_stem(name: str, shown_settings: Json) -> str:
    """The path of a model's outputs within the output folder, less their extensions."""
    folder, slash, own = name.rpartition("/")
    return f"{folder}{slash}{shown_settings.get('name', own)}"


def assemble(
    name: str,
    source_format: str,
    graph: Location,
    neighbours: Iterable[str],
    settings: ModelSettings,
    root: str,
) -> Model:
    """Add the files that the settings name and, unless they name them, the weights beside it."""
    files = {"graph": graph}
    for role, path in settings.files.items():
        absolute = os.path.normpath(os.path.join(root, path))
        files[role] = Location(absolute, os.path.relpath(absolute, root))
    candidates: list[str] = []
    extension = WEIGHT_EXTENSIONS.get(source_format)
    if extension is None:
        # A table's glob may cover ONNX models too, which carry their own weights.
        files.pop("weights", None)
    elif "weights" not in files:
        stem = os.path.basename(graph.path).rpartition(".")[0]
        candidates = [file for file in neighbours if file.lower().endswith(extension)]
        chosen = [file for file in candidates if file[: -len(extension)] == stem] or candidates
        if len(chosen) == 1:
            files["weights"], candidates = graph.beside(chosen[0]), []
    if named := {"labels", "weights"} & settings.files.keys() & files.keys():
        shown = settings.shown | {role: files[role].label for role in named}
        settings = settings._replace(shown=dict(sorted(shown.items())))
    labels = tuple(graph.beside(file).label for file in candidates)
    return Model(name, source_format, files, settings, weight_candidates=labels)


def model_at(graph: Location, name: str, settings: ModelSettings, root: str) -> Model:
    """The model that a user named by its path."""
    if not os.path.isfile(graph.path):
        cause = "is not a file" if os.path.exists(graph.path) else "no such file"
        raise UsageError(cause, "give the path of a model", file=graph.label)
    extension = os.path.splitext(graph.path)[1].lower()
    if extension not in GRAPH_EXTENSIONS:
        raise UsageError(
            "not a model's graph",
            "give an .onnx, a Caffe .prototxt, or an MMdnn .pb or .json; "
            "weights are found beside it",
            file=graph.label,
        )
    source_format: str | None = "onnx"
    if extension != ".onnx":
        from pathlib import Path

        from poolbuild.readers.survey import identify

        source_format, reason, _ = identify(Path(graph.path))
    if source_format is None:
        raise ModelError(reason, "give the file that holds the network", file=graph.label)
    neighbours = sorted(filter(is_model_file, os.listdir(os.path.dirname(graph.path))))
    return assemble(name, source_format, graph, neighbours, settings, root)
