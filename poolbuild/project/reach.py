"""Which files on this machine a model may have copied into its artifacts.

A graph, its weights or a sample must parse as what it claims to be. External data, labels, assets
and a tokenizer's files are taken as they are, so a link in a downloaded model could ship any file.
Settings come with a clone too, so only the environment can widen the reach.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from poolbuild.errors import ModelError, UsageError
from poolbuild.project.file_names import to_text
from poolbuild.project.model import Location, Model
from poolbuild.project.root import is_within, marked_root

TRUSTED_FOLDERS = "POOLBUILD_TRUSTED_FOLDERS"
# A file in a store of git-annex, DVC or the Hugging Face hub, and the folder that the store serves.
_STORED = (
    r"(?P<owner>.*?)/(?:\.git/(?:modules/.+/)?annex/objects/.+"
    r"|(?:\.dvc/cache|(?:\.dvc/cache/)?files/md5)/[0-9a-f]{2}/[0-9a-f]+"
    r"|(?:models--[^/]+/)?blobs/(?:[0-9a-f]{2}/)?[0-9a-f]+)"
)


def check_external_data(model: Model, file: Location) -> None:
    """Raises ModelError if it is out of reach."""
    folder, name = os.path.split(file.path)
    # A large model may have a file for each tensor, and a build with nothing to do comes here.
    is_plain = folder == os.path.dirname(model.graph.path) and not name.startswith(".")
    if not is_plain or os.path.islink(file.path):
        _check(file, "external data", model.graph.path, _project_of(model))


def check_named_file(model: Model, file: Location, what: str) -> None:
    """For labels, assets and a tokenizer's files. Raises ModelError if it is out of reach."""
    if model.stands_alone:
        # The user typed the path, though not what a link there leads to.
        typed = os.path.realpath(os.path.dirname(file.path))
        if os.path.islink(file.path):
            _check(file, what, model.graph.path, [*_project_of(model), typed])
    else:
        _check(file, what, model.graph.path, [model.root, *_checkout_around(model.root)])


def escape_of(path: str, graph: str, projects: list[str]) -> str | None:
    """Where a file really is, if that is out of the reach of this graph in these real folders."""
    real = os.path.realpath(path)
    own = (os.path.realpath(os.path.dirname(graph)), os.path.dirname(os.path.realpath(graph)))
    if any(_belongs_to(real, folder) for folder in (*projects, *own)):
        return None
    if stored := re.fullmatch(_STORED, real):
        owner = stored["owner"]
        serves = any(is_within(folder, owner) for folder in (*projects, *own))
        if owner in projects or (serves and not _holds_home(owner)):
            return None
    return None if _is_trusted(real) else real


def may_be_disguised(path: str) -> bool:
    """Whether a link gives a model's or a sample's extension to a file that may be anything."""
    if not os.path.islink(path):
        return False
    real, extension = os.path.realpath(path), os.path.splitext(path)[1]
    is_alike = bool(extension) and real.endswith(extension)
    return not (is_alike or re.fullmatch(_STORED, real) or _is_trusted(real))


def _check(file: Location, what: str, graph: str, projects: list[str]) -> None:
    if real := escape_of(file.path, graph, projects):
        raise ModelError(
            f"its {what} would be read from {to_text(real)}, which is no file of the project "
            "or of the model's own folder",
            f"if that file belongs in the artifact, copy it here, or list its folder in "
            f"{TRUSTED_FOLDERS}",
            file=file.label,
        )


def _project_of(model: Model) -> list[str]:
    """The folder that a command runs in is no project just for that: it may hold anything."""
    if not model.stands_alone:
        return [model.root]
    root = marked_root(os.path.realpath(os.path.dirname(model.graph.path)))
    return [root] if root and not _holds_home(root) else []


def _checkout_around(folder: str) -> Iterator[str]:
    """The projects of one repository may share their labels."""
    while not os.path.lexists(f"{folder}/.git"):
        folder, child = os.path.dirname(folder), folder
        if folder == child:
            return
    if not _holds_home(folder):
        yield folder


def _belongs_to(real: str, folder: str) -> bool:
    """CI leaves its token among git's own files, and a home folder hides its keys."""
    private = "/." if _holds_home(folder) else "/.git/"
    return is_within(real, folder) and private not in real[len(folder.rstrip("/")) :]


def _holds_home(folder: str) -> bool:
    return is_within(os.path.realpath(os.path.expanduser("~")), folder)


def _is_trusted(real: str) -> bool:
    return any(is_within(real, folder) for folder in _trusted_folders())


def _trusted_folders() -> Iterator[str]:
    for written in filter(None, os.environ.get(TRUSTED_FOLDERS, "").split(os.pathsep)):
        if not os.path.isabs(folder := os.path.expanduser(written)):
            # It would start from a project, whose links would then decide what is trusted.
            cause = f"{TRUSTED_FOLDERS} holds {to_text(written)!r}, which is not an absolute path"
            raise UsageError(cause, f"list absolute paths, with {os.pathsep!r} between them")
        yield os.path.realpath(folder)
