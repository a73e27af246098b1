"""Lists the files that may belong to a model, folder by folder. Opens none of them."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from poolbuild.errors import UsageError
from poolbuild.project.checkpoints import CHECKPOINT_EXTENSIONS
from poolbuild.project.file_names import to_text
from poolbuild.project.name_globs import matches
from poolbuild.project.root import Project, is_within
from poolbuild.sources import GRAPH_EXTENSIONS, WEIGHT_EXTENSIONS
from poolbuild.targets import TARGETS

_EXTENSIONS = (*GRAPH_EXTENSIONS, *WEIGHT_EXTENSIONS, *CHECKPOINT_EXTENSIONS)
_PACKAGE_EXTENSIONS = tuple(f".{name}" for name, target in TARGETS.items() if target.package_files)


class Folder(NamedTuple):
    """One source folder or subfolder, and the files in it that may belong to a model."""

    path: str
    # What the names of its models begin with: "" or "vision/".
    prefix: str
    files: list[str]
    # Set if it couldn't be listed.
    error: OSError | None = None
    # The paths of its entries that are links, which can change while the folder doesn't.
    links: tuple[str, ...] = ()


def is_model_file(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(_EXTENSIONS)


def require_sources(project: Project) -> None:
    """A missing folder may be a typo or an absent mount, so it doesn't count as an empty one."""
    for source in _expected_sources(project):
        if not os.path.isdir(source):
            raise UsageError(
                f"there is no source folder {project.label(source)!r} in {project.root}",
                "create it, set `sources`, or run `poolbuild init`",
            )


def walk(project: Project) -> Iterator[Folder]:
    """Follows links. Leaves out hidden and excluded entries, environments and the output."""
    output = os.path.realpath(project.output)
    for source in _expected_sources(project):
        pending: list[tuple[str, str, tuple[str, ...]]] = [
            (source, "", (os.path.realpath(source),))
        ]
        while pending:
            path, prefix, trail = pending.pop()
            try:
                with os.scandir(path) as listed:
                    entries = {entry.name: entry for entry in listed}
            except OSError as error:
                yield Folder(path, prefix, [], error)
                continue
            if prefix and "pyvenv.cfg" in entries:
                continue
            files = []
            for name, entry in sorted(entries.items()):
                if name.startswith("."):
                    continue
                is_link = entry.is_symlink()
                if not (os.path.isdir(entry) if is_link else entry.is_dir()):
                    if is_model_file(name) and not is_excluded(project, entry.path, prefix + name):
                        files.append(name)
                    continue
                real = os.path.realpath(entry) if is_link else f"{trail[-1]}/{name}"
                if not (
                    any(is_within(visited, real) for visited in trail)
                    or is_within(real, output)
                    or entry.path in project.sources
                    or name.endswith(_PACKAGE_EXTENSIONS)
                    or is_excluded(project, entry.path, prefix + name)
                ):
                    pending.append((entry.path, f"{prefix}{name}/", (*trail, real)))
            links = tuple(entry.path for entry in entries.values() if entry.is_symlink())
            yield Folder(path, prefix, files, links=links)


def _expected_sources(project: Project) -> Iterable[str]:
    return filter(os.path.lexists, project.sources) if project.may_lack_sources else project.sources


def is_excluded(project: Project, path: str, under_source: str) -> bool:
    patterns = project.top_level.get("exclude")
    if not patterns:
        return False
    under_source = to_text(under_source)
    spellings = [under_source, project.label(path)]
    if under_source.lower().endswith(GRAPH_EXTENSIONS):
        spellings.append(under_source.rpartition(".")[0])
    return any(
        matches(spelling, pattern.removeprefix("./").removesuffix("/**").rstrip("/"))
        for pattern in patterns
        for spelling in spellings
    )
