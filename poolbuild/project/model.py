"""A model as the project knows it: its name, its files and its settings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from poolbuild import file_roles
from poolbuild.errors import ModelError, UsageError
from poolbuild.jobs import Json
from poolbuild.project.checkpoints import CHECKPOINT_EXTENSIONS, why_skipped
from poolbuild.project.exports import Export
from poolbuild.project.file_names import as_stored, to_path, to_text
from poolbuild.project.settings import ModelSettings
from poolbuild.project.walk import is_model_file
from poolbuild.project.weight_files import WeightFiles
from poolbuild.sources import FORMAT_BY_EXTENSION, SOURCES, Identity

# Follows a model's stem, or an export's name, in that of the folder with its assets.
ASSETS_SUFFIX = ".assets"


class Location(NamedTuple):
    """A file's absolute path, and the name that users know it by."""

    path: str
    # How messages and manifests name it.
    label: str

    def beside(self, name: str) -> Location:
        path = os.path.join(os.path.dirname(self.path), to_path(name))
        return Location(path, os.path.normpath(os.path.join(os.path.dirname(self.label), name)))


class Model(NamedTuple):
    """One thing to build: a source with its settings. A variant is a model too."""

    name: str
    format: str
    # By role. ONNX's external data isn't here: only the graph's content names it.
    files: dict[str, Location]
    settings: ModelSettings
    settings_table: str | None = None
    weight_candidates: tuple[str, ...] = ()
    has_settings_table: bool = False
    # The folder that the globs in its settings start from.
    root: str = "."
    # For each target that `for` gives other settings: the model as that target sees it.
    by_target: Mapping[str, Model] = MappingProxyType({})
    # For a variant, the name of the model that it is a variant of.
    variant_of: str | None = None
    # The command that makes its source, if the source isn't kept in the project.
    export: Export | None = None
    # Once that source is there: the "run" and the digests of the "needs" that it was made from.
    exported_from: Json | None = None
    # The other files that its export wrote in `{folder}`, by their names there.
    exported_assets: tuple[str, ...] = ()
    # The folder that those are copied to, and the one that they are copied from.
    exported_copies: tuple[str, str] | None = None
    # Whether the user gave its path and its settings, and no project did.
    stands_alone: bool = False

    def for_target(self, target: str) -> Model:
        return self.by_target.get(target, self)

    @property
    def graph(self) -> Location:
        return self.files[file_roles.GRAPH]

    @property
    def stands_for_a_folder(self) -> bool:
        """Until an export has filled its `{folder}`, one named "NAME/" stands for its models."""
        return self.name.endswith("/")

    @property
    def stem(self) -> str:
        return output_stem(self.name, self.settings.shown)


def output_stem(name: str, shown_settings: Json) -> str:
    """The path of a model's outputs within the output folder, less their extensions."""
    if "name" not in shown_settings:
        return name
    folder, slash, _ = name.rpartition("/")
    return f"{folder}{slash}{shown_settings['name']}"


def assemble(
    name: str,
    source_format: str,
    graph: Location,
    weight_files: WeightFiles,
    settings: ModelSettings,
    root: str,
) -> Model:
    """Add the files that the settings name and, unless they name them, the weights beside it."""
    model = Model(name, source_format, {file_roles.GRAPH: graph}, settings, root=root)
    if SOURCES[source_format].weights_extension and file_roles.WEIGHTS not in settings.files:
        stem = to_text(os.path.basename(graph.path)).rpartition(".")[0]
        chosen, candidates = weight_files.choose(stem, source_format)
        model = model._replace(
            files=model.files | ({file_roles.WEIGHTS: graph.beside(chosen)} if chosen else {}),
            weight_candidates=tuple(graph.beside(file).label for file in candidates),
        )
    return configured(model, settings) if settings.files or settings.by_target else model


def configured(model: Model, settings: ModelSettings) -> Model:
    """The same source with other settings, and the files that those name."""
    files = {file_roles.GRAPH: model.graph}
    for role, path in settings.files.items():
        files[role] = _located(path, model)
    if SOURCES[model.format].weights_extension is None:
        # A table's glob may cover ONNX models too, which carry their own weights.
        files.pop(file_roles.WEIGHTS, None)
    elif file_roles.WEIGHTS in model.files:
        files.setdefault(file_roles.WEIGHTS, model.files[file_roles.WEIGHTS])
    # These two roles have the names of their settings.
    if named := {file_roles.LABELS, file_roles.WEIGHTS} & settings.files.keys() & files.keys():
        shown = settings.shown | {role: files[role].label for role in named}
        settings = settings._replace(shown=dict(sorted(shown.items())))
    model = model._replace(files=files, settings=settings)
    by_target = {target: configured(model, own) for target, own in settings.by_target.items()}
    return model._replace(by_target=by_target)


def _located(path: str, model: Model) -> Location:
    """An asset of its own export is read from the original, as the copy comes after the build."""
    absolute = os.path.normpath(os.path.join(model.root, to_path(path)))
    if model.exported_copies and absolute.startswith(f"{model.exported_copies[0]}/"):
        absolute = absolute.replace(*model.exported_copies, 1)
    return Location(as_stored(absolute), to_text(os.path.relpath(absolute, model.root)))


def tokenizer_files(model: Model) -> dict[str, Location]:
    """By role: the decoder's tokenizer if it names one, and the files that may be beside that."""
    decoder = model.settings.read_options.decoder
    if not (decoder and decoder.tokenizer):
        return {}
    tokenizer = _located(decoder.tokenizer, model)
    names = (*file_roles.TOKENIZER_CONFIGS, file_roles.CHAT_TEMPLATE)
    beside = {file_roles.named(file_roles.TOKENIZER, x): tokenizer.beside(x) for x in names}
    return {file_roles.TOKENIZER: tokenizer, **beside}


def with_table(model: Model, header: str | None, table: Json | None) -> Model:
    """Says where remedies should send the user. `table` is what stands under that header now."""
    by_target = {}
    for target, own in model.by_target.items():
        if header and own.settings.read_options != model.settings.read_options:
            nested = (table or {}).get("for", {}).get(target)
            by_target[target] = with_table(own, f"{header[:-1]}.for.{target}]", nested)
        else:
            by_target[target] = with_table(own, header, table)
    return model._replace(
        settings_table=header, has_settings_table=table is not None, by_target=by_target
    )


def model_at(
    graph: Location, name: str, settings: ModelSettings, root: str, *, stands_alone: bool = True
) -> Model:
    """The model that a user named by its path."""
    if not os.path.isfile(graph.path):
        cause = "is not a file" if os.path.exists(graph.path) else "no such file"
        raise UsageError(cause, "give the path of a model", file=graph.label)
    extension = os.path.splitext(graph.path)[1].lower()
    if extension in CHECKPOINT_EXTENSIONS:
        cause = why_skipped(extension, graph.label).partition(";")[0]
        raise UsageError(cause, "export the model to ONNX, and give that file", file=graph.label)
    if extension not in FORMAT_BY_EXTENSION:
        kinds = (
            f"{' or '.join(each.graph_extensions)} ({each.title})" for each in SOURCES.values()
        )
        remedy = f"give a file that ends in {', '.join(kinds)}; weights are found beside it"
        raise UsageError("not a model's graph", remedy, file=graph.label)
    source_format, reason, _ = identify_file(graph.path)
    if source_format is None:
        raise ModelError(reason, "give the file that holds the network", file=graph.label)
    folder = os.path.dirname(graph.path)
    weight_files = WeightFiles(
        folder, sorted(filter(is_model_file, os.listdir(folder))), identify_file
    )
    model = assemble(name, source_format, graph, weight_files, settings, root)
    by_target = {x: own._replace(stands_alone=stands_alone) for x, own in model.by_target.items()}
    return model._replace(stands_alone=stands_alone, by_target=by_target)


def identify_file(path: str) -> Identity:
    from pathlib import Path

    from poolbuild.readers.survey import identify

    return identify(Path(path))
