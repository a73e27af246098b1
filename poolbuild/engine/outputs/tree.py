"""The output folder. Everything that poolbuild puts there or takes away goes through here."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from poolbuild.engine.files import is_plain_relative, locked, put_in_place, remove, unique_name
from poolbuild.engine.outputs.ledger import Ledger
from poolbuild.engine.outputs.manifest import MANIFEST_SUFFIX, read_manifest
from poolbuild.engine.outputs.paths import BOOKKEEPING, REPORT, REPORT_OPENING, REPORT_OWNER
from poolbuild.project.model import output_stem
from poolbuild.project.root import Project

_SET_ASIDE = "set-aside"


class Tree:
    """Paths that its methods take are relative to the output folder."""

    def __init__(self, project: Project) -> None:
        self.folder = project.output
        self.folder_label = project.label(project.output)
        self.bookkeeping = f"{self.folder}/{BOOKKEEPING}"
        self.scratch = f"{self.bookkeeping}/scratch"
        self.ledger = Ledger(self.bookkeeping)
        if not self.ledger.was_found:
            self._recover_ownership()

    def path(self, output: str) -> str:
        return f"{self.folder}/{output}"

    def label(self, output: str) -> str:
        return f"{self.folder_label}/{output}"

    def digest(self, output: str) -> str | None:
        return self.ledger.digests.output(self.path(output))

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

    def publish(self, stem: str, staged: dict[str, tuple[str | None, str]]) -> list[str]:
        """Move outputs into place, given where each is staged and its digest. Returns warnings.

        One whose bytes are there already is left alone, and need not have been staged.
        """
        owned = set(self.ledger.owned.get(stem, ()))
        moves, warnings = [], []
        for output, (staged_path, digest) in staged.items():
            present = self.digest(output)
            if present == digest or staged_path is None:
                continue
            if present is not None and output not in owned:
                warnings.append(self._set_aside(output))
            moves.append((staged_path, self.path(output)))
        for _, destination in moves:
            os.makedirs(os.path.dirname(destination), exist_ok=True)
        self.ledger.claim(stem, staged)
        for staged_path, destination in moves:
            put_in_place(staged_path, destination)
        return warnings

    def keep_only(self, stem: str, outputs: Iterable[str]) -> None:
        """Remove the model's other outputs. With none to keep, forget the model."""
        owned, kept = set(self.ledger.owned.get(stem, ())), set(outputs)
        self.ledger.is_changed = True
        for output in filter(is_plain_relative, sorted(owned - kept)):
            self._discard(self.path(output))
        if kept:
            self.ledger.owned[stem] = sorted(kept & owned)
        else:
            self.ledger.owned.pop(stem, None)
            self.ledger.records.pop(stem, None)

    def prune_folders(self, outputs: Iterable[str]) -> None:
        """Remove the folders that these outputs left empty. Not while others are published."""
        for output in filter(is_plain_relative, outputs):
            with suppress(OSError):
                while output := os.path.dirname(output):
                    os.rmdir(self.path(output))

    def remove_bookkeeping(self) -> None:
        # The lock goes last: once it is gone, a waiting build may start.
        for name in sorted(os.listdir(self.bookkeeping), key=lambda name: name == "lock"):
            if name != _SET_ASIDE:
                remove(f"{self.bookkeeping}/{name}")
        with suppress(OSError):
            os.rmdir(self.bookkeeping)

    def _discard(self, path: str) -> None:
        if os.path.isdir(path):
            # Moved out first, so that a kill can't leave half of a package in sight.
            os.makedirs(self.scratch, exist_ok=True)
            os.rename(path, path := f"{self.scratch}/{unique_name()}")
        remove(path)

    def _set_aside(self, output: str) -> str:
        number = 1
        while os.path.lexists(self.path(place := f"{BOOKKEEPING}/{_SET_ASIDE}/{number}/{output}")):
            number += 1
        os.makedirs(os.path.dirname(self.path(place)), exist_ok=True)
        os.rename(self.path(output), self.path(place))
        return f"poolbuild didn't write {self.label(output)}; moved it to {self.label(place)}"

    def _recover_ownership(self) -> None:
        """Without a ledger, our manifests still say what we wrote, and the report says who did."""
        with suppress(OSError), open(self.path(REPORT), "rb") as report:
            if report.read(len(REPORT_OPENING)) == REPORT_OPENING.encode():
                self.ledger.own(REPORT_OWNER, [REPORT])
        for folder, subfolders, names in os.walk(self.folder):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            for name in names:
                if name.endswith(MANIFEST_SUFFIX):
                    self._adopt(f"{folder}/{name}"[len(self.folder) + 1 :])

    def _adopt(self, manifest_output: str) -> None:
        stem = manifest_output.removesuffix(MANIFEST_SUFFIX)
        manifest = read_manifest(self.path(manifest_output))
        if manifest is None or output_stem(manifest["model"], manifest["settings"]) != stem:
            return
        outputs = [manifest_output]
        for artifact in manifest["artifacts"]:
            output = artifact["path"].removeprefix(f"{self.folder_label}/")
            if output.startswith(f"{stem}.") and self.digest(output) == artifact["sha256"]:
                outputs.append(output)
        self.ledger.own(stem, outputs)


@contextmanager
def locked_tree(project: Project, on_wait: Callable[[], None]) -> Iterator[Tree]:
    with locked(f"{project.output}/{BOOKKEEPING}/lock", on_wait):
        tree = Tree(project)
        # What a killed build left. Its workers may be writing there for a moment yet.
        with suppress(OSError):
            remove(tree.scratch)
        yield tree
