"""The output folder. Everything that poolbuild puts there or takes away goes through here.

A path is poolbuild's only while it holds the bytes that the ledger has for it. Anything else is
set aside if its place is needed, and otherwise left alone.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from poolbuild.engine.inputs.digests import NOT_AN_ARTIFACT
from poolbuild.engine.outputs.ledger import Ledger
from poolbuild.engine.outputs.paths import TREE_LOCK
from poolbuild.engine.whole_files import (
    is_plain_relative,
    locked,
    put_in_place,
    remove,
    unique_name,
)
from poolbuild.errors import ModelError, UsageError
from poolbuild.jobs import Digest
from poolbuild.project.file_names import folded, to_path, to_text
from poolbuild.project.root import BOOKKEEPING, Project, load_project
from poolbuild.sources import SOURCES

if TYPE_CHECKING:
    from poolbuild.engine.outputs.source_guard import SourceGuard

# The lock is last: once it is gone, a waiting build may start.
_BOOKKEEPING_FILES = ("scratch", "exports", "verdicts", "idle", "journal", "ledger", "lock")
# The output folders that the builds above this process have locked, one on each line.
_HELD = "POOLBUILD_LOCKED_OUTPUTS"


class Tree:
    """Paths that its methods take are relative to the output folder."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.folder = project.output
        self.folder_label = project.label(project.output)
        self.bookkeeping = f"{self.folder}/{BOOKKEEPING}"
        self.scratch = f"{self.bookkeeping}/scratch"
        self.ledger = Ledger(self.bookkeeping)
        self._refuse_to_share()
        if self.ledger.may_lack_digests:
            from poolbuild.engine.outputs.recovery import recover_ownership

            recover_ownership(self.ledger, self.folder, self.folder_label)

    def path(self, output: str) -> str:
        return f"{self.folder}/{to_path(output)}"

    def label(self, output: str) -> str:
        return f"{self.folder_label}/{output}"

    def digest(self, output: str) -> Digest | None:
        return self.ledger.digests.output(self.path(output))

    def has_written(self, path: str) -> bool:
        """Whether the file at an absolute path is an output, a part of one, or bookkeeping."""
        if not path.startswith(f"{self.folder}/"):
            return False
        output = to_text(path[len(self.folder) + 1 :])
        while output and output != BOOKKEEPING and output not in self.ledger.written:
            output = os.path.dirname(output)
        return bool(output)

    @contextmanager
    def staging(self) -> Iterator[str]:
        """An empty folder on the same file system, to write outputs in until they are whole."""
        folder = f"{self.scratch}/{unique_name()}"
        os.makedirs(folder)
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove(folder)

    def publish(self, stem: str, staged: dict[str, tuple[str | None, Digest]]) -> list[str]:
        """Move outputs into place, given where each is staged and its digest. Returns warnings.

        One whose bytes are there already is left alone, and need not have been staged.
        """
        moves, strangers = {}, []
        for output, (staged_path, digest) in staged.items():
            present = self.digest(output)
            if present != digest and staged_path is not None:
                moves[output] = staged_path
                is_stranger = present is not None and not self._is_ours(stem, output, present)
                self._protect_sources(output, is_stranger=is_stranger)
                if is_stranger:
                    strangers.append(output)
        for output in moves:
            self._make_folder(os.path.dirname(output))
        warnings = [self._set_aside(output) for output in strangers]
        self.ledger.claim(stem, {output: digest for output, (_, digest) in staged.items()})
        for output, staged_path in moves.items():
            put_in_place(staged_path, self.path(output))
        self.ledger.written.update({output: [digest] for output, (_, digest) in staged.items()})
        return warnings

    def keep_only(self, stem: str, outputs: Iterable[str]) -> list[str]:
        """Remove the model's other outputs, and with none to keep forget it. Returns warnings."""
        dropped = sorted(set(self.ledger.owned.get(stem, ())) - set(outputs))
        warnings = []
        for output in filter(is_plain_relative, dropped):
            present, label = self.digest(output), self.label(output)
            if present is None:
                continue
            if renamed := [new for new in self._spellings(stem, output) if new not in dropped]:
                self._respell(output, renamed[0])
            elif not self._is_ours(stem, output, present):
                warnings.append(f"left {label} alone, as it isn't what poolbuild wrote there")
            elif self._guard.is_source(self.path(output)):
                warnings.append(f"left {label} alone, as a model reads it")
            else:
                self._discard(self.path(output))
        self.ledger.disown(stem, dropped)
        return warnings

    def prune_folders(self, outputs: Iterable[str]) -> None:
        """Remove the folders that these outputs left empty. Not while others are published."""
        for output in filter(is_plain_relative, outputs):
            with suppress(OSError):
                while output := os.path.dirname(output):
                    os.rmdir(self.path(output))

    def remove_bookkeeping(self) -> None:
        for name in _BOOKKEEPING_FILES:
            remove(f"{self.bookkeeping}/{name}")
        with suppress(OSError):
            os.rmdir(self.bookkeeping)

    @cached_property
    def _guard(self) -> SourceGuard:
        from poolbuild.engine.outputs.source_guard import SourceGuard

        return SourceGuard(self.project, self.ledger.digests.sources_seen)

    def _is_ours(self, stem: str, output: str, present: str) -> bool:
        """`present` is the digest of what lies there."""
        written = self.ledger.written
        if present != NOT_AN_ARTIFACT and present in written.get(output, ()):
            return True
        from poolbuild.engine.outputs.strangers import digest_without_litter

        spellings = (output, *self._spellings(stem, output))
        ours = {digest for each in spellings for digest in written.get(each, ())}
        ours.discard(NOT_AN_ARTIFACT)
        return present in ours or bool(ours and digest_without_litter(self.path(output)) in ours)

    def _spellings(self, stem: str, output: str) -> list[str]:
        """The other outputs in the ledger that are this very file, on a disk that ignores case."""
        alike_stem, alike = folded(stem), folded(output)
        return [
            other
            for other_stem, outputs in list(self.ledger.owned.items())
            if folded(other_stem) == alike_stem
            for other in outputs
            if other != output and folded(other) == alike
            if _is_one_file(self.path(output), self.path(other))
        ]

    def _respell(self, old: str, new: str) -> None:
        """A disk that ignores case keeps the spelling that a file was created with."""
        folder = self.folder
        for before, after in zip(to_path(old).split("/"), to_path(new).split("/"), strict=True):
            if before != after:
                with suppress(OSError):
                    os.rename(f"{folder}/{before}", f"{folder}/{after}")
            folder = f"{folder}/{after}"

    def _discard(self, path: str) -> None:
        if os.path.isdir(path):
            # Moved out first, so that a kill can't leave half of a package in sight.
            os.makedirs(self.scratch, exist_ok=True)
            os.rename(path, path := f"{self.scratch}/{unique_name()}")
        remove(path)

    def _set_aside(self, output: str) -> str:
        from poolbuild.engine.outputs.strangers import set_aside

        what = self.label(output) + (" as it is now" if output in self.ledger.written else "")
        place = to_text(set_aside(self.folder, to_path(output)))
        return f"poolbuild didn't write {what}; moved it to {self.label(place)}"

    def _protect_sources(self, output: str, *, is_stranger: bool) -> None:
        """Refuse an output that would displace a source, or would be taken for one."""
        path = self.path(output)
        could_be_source = is_stranger or output.endswith(tuple(f".{x}" for x in SOURCES))
        is_among_sources = could_be_source and self._guard.is_among_sources(path)
        if is_among_sources or (is_stranger and self._guard.is_source(path)):
            raise ModelError(
                f"a link puts its output {self.label(output)} among the project's sources",
                "remove the link between the sources and the output folder",
            )

    def _make_folder(self, folder: str) -> None:
        try:
            os.makedirs(self.path(folder), exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            while not os.path.lexists(self.path(folder)):
                folder = os.path.dirname(folder)
            cause = f"{self.label(folder)} lies where its outputs need a folder"
            raise ModelError(cause, "move that away, and build again") from None

    def _refuse_to_share(self) -> None:
        """Each project would take the other's outputs for those of models that it has lost."""
        folder, ledger = os.path.realpath(self.folder), self.ledger
        here = to_text(os.path.relpath(self.project.root, folder))
        if ledger.project == here:
            return
        if ledger.project and ledger.owned:
            other = os.path.normpath(os.path.join(folder, to_path(ledger.project)))
            if _builds_into(other, folder) and not os.path.samefile(other, self.project.root):
                raise UsageError(
                    f"the project in {self.project.label(other)!r} builds into the output folder "
                    f"{self.folder_label!r} already",
                    "give each project its own `output`, or run `poolbuild clean` in that one",
                )
        ledger.project = here
        ledger.is_changed |= ledger.was_found


def _is_one_file(path: str, other: str) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.lstat(other))
    except OSError:
        return False


def _builds_into(root: str, output: str) -> bool:
    """False for a project that has moved away, or whose settings now name another folder."""
    try:
        return os.path.isdir(root) and os.path.realpath(load_project(root).output) == output
    except UsageError:
        return True


def environment_within(project: Project) -> dict[str, str]:
    """For a command that runs while the project's tree is locked, and so must not wait for it."""
    held = (os.environ.get(_HELD), os.path.realpath(project.output))
    return {**os.environ, _HELD: "\n".join(filter(None, held))}


@contextmanager
def locked_tree(project: Project, on_wait: Callable[[], None]) -> Iterator[Tree]:
    def wait() -> None:
        if os.path.realpath(project.output) in os.environ.get(_HELD, "").split("\n"):
            raise UsageError(
                "an export can't build, check or clean its own project: it would wait for ever "
                "for the build that runs it",
                "take that step out of the export; `poolbuild convert` does work there",
            )
        on_wait()

    with locked(f"{project.output}/{TREE_LOCK}", wait):
        tree = Tree(project)
        # What a killed build left. Its workers may be writing there for a moment yet.
        with suppress(OSError):
            remove(tree.scratch)
        yield tree
