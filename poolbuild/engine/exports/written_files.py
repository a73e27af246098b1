"""Judges what an export's command wrote, and takes the files that are kept of it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from poolbuild.engine.exports.export_state import damage_in
from poolbuild.engine.inputs.assets import pointer_in
from poolbuild.engine.inputs.digests import hash_file
from poolbuild.engine.whole_files import copy_file
from poolbuild.errors import PoolbuildError
from poolbuild.jobs import SavedFile
from poolbuild.project.exports import (
    EXPORTED_FILE,
    FOLDER,
    OUTPUT,
    Export,
    FolderContents,
    is_graph,
)
from poolbuild.project.file_globs import expand
from poolbuild.project.file_names import to_path, to_text
from poolbuild.project.reach import TRUSTED_FOLDERS, escape_of
from poolbuild.readers.survey import external_locations


class BadResult(PoolbuildError):
    """Its cause follows "the export NAME". Without a remedy, the command's own output is shown."""


def files_to_keep(export: Export, written: str, root: str) -> list[str]:
    """By their paths within `written`, in order."""
    if export.fills_a_folder:
        return _files_of_a_folder(written, root)
    graph = f"{written}/{EXPORTED_FILE}"
    if os.path.isdir(graph):
        cause = f"made a folder at {OUTPUT}, and not an ONNX file"
        raise BadResult(cause, f"for a command that writes a folder, use {FOLDER} in its place")
    if not (os.path.isfile(graph) and os.path.getsize(graph)):
        raise BadResult(f"wrote nothing to {OUTPUT}")
    return sorted(_files_of_a_model(written, EXPORTED_FILE, root, ""))


def contents_of(folder: str, names: Sequence[str]) -> FolderContents:
    graphs = tuple(filter(is_graph, names))
    of_models = {*graphs, *(data for graph in graphs for data in _external_data(folder, graph))}
    return FolderContents(graphs, tuple(name for name in names if name not in of_models))


def take(names: Sequence[str], written: str, staged: str) -> tuple[SavedFile, ...]:
    """Moves the files. A link is copied, as what it leads to may change."""
    paths, real = list(map(to_path, names)), os.path.realpath(written)

    def is_own(path: str) -> bool:
        source = f"{written}/{path}"
        return os.path.realpath(source) == f"{real}/{path}" and os.stat(source).st_nlink == 1

    # Links come first, as they may lead to files that are about to be moved.
    for can_move, path in sorted((is_own(path), path) for path in paths):
        os.makedirs(os.path.dirname(f"{staged}/{path}"), exist_ok=True)
        (os.replace if can_move else copy_file)(f"{written}/{path}", f"{staged}/{path}")
    return tuple(
        SavedFile(path, hash_file(f"{staged}/{path}"), os.path.getsize(f"{staged}/{path}"))
        for path in paths
    )


def _files_of_a_folder(written: str, root: str) -> list[str]:
    """Hidden files are a tool's own, such as the times of the hub's downloads, and are dropped."""
    names = [file.label for file in expand("**", written).files]
    for name in names:
        if not name.isprintable():
            raise BadResult(f"wrote {name!r}, whose name is not plain UTF-8 text", "rename it")
        if not os.path.isfile(f"{written}/{to_path(name)}"):
            raise BadResult(f"wrote {name!r}, which is no file, or is a link to none")
    graphs, assets = contents_of(written, names)
    if not graphs:
        raise BadResult(f"wrote no ONNX file in {FOLDER}")
    kept = {x for graph in graphs for x in _files_of_a_model(written, graph, root, f"{graph!r}: ")}
    for name in assets:
        _require_reach("the asset", name, graphs, written, root)
        if found := pointer_in(f"{written}/{to_path(name)}"):
            raise BadResult(f"wrote {name!r}: {found[0]}, and not the content")
    return sorted({*kept, *assets})


def _files_of_a_model(written: str, graph: str, root: str, which: str) -> set[str]:
    """The ONNX file and its external data. `which` names the file in an error, among several."""
    names = _external_data(written, graph)
    for name in names:
        if not os.path.isfile(f"{written}/{to_path(name)}"):
            cause = f"wrote {which}a model whose external data {name!r} isn't beside it"
            raise BadResult(cause, "write that data in the model's folder")
        _require_reach("external data", name, [graph], written, root)
    if damage := damage_in(f"{written}/{to_path(graph)}"):
        raise BadResult(f"wrote {which}{damage}")
    return {graph, *names}


def _external_data(folder: str, graph: str) -> list[str]:
    names = external_locations(Path(folder, to_path(graph)))
    return [os.path.join(os.path.dirname(graph), name) for name in names]


def _require_reach(what: str, name: str, graphs: Sequence[str], written: str, root: str) -> None:
    path, folders = f"{written}/{to_path(name)}", [root, os.path.realpath(written)]
    escapes = [escape_of(path, f"{written}/{to_path(graph)}", folders) for graph in graphs]
    if all(escapes):
        raise BadResult(
            f"wrote {what} {name!r} that leads to {to_text(str(escapes[0]))}, which is no file of "
            "the project",
            f"if that file belongs in the artifact, list its folder in {TRUSTED_FOLDERS}",
        )
