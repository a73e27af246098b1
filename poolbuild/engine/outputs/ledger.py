"""What poolbuild knows about one output folder: what it wrote there, and from what."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TypedDict

from poolbuild.engine.checksummed import read_checksummed, with_checksum
from poolbuild.engine.files import is_plain_relative, remove, write_whole
from poolbuild.engine.inputs.digests import Digests
from poolbuild.engine.inputs.keys import tools_digest
from poolbuild.jobs import Json

_SUBJECT = "ledger 1"


class Product(TypedDict):
    """What one target made of a model: its whole artifact, or one for each pool."""

    key: str
    # Digests, by path within the output folder.
    outputs: dict[str, str]
    warnings: list[str]
    # Its share of the manifest. Left as JSON text, which a build with nothing to do needn't parse.
    details: str
    # Some of its pools were refused, and it holds the others.
    is_partial: bool


class LastBuild(TypedDict):
    model: str
    # The sources, settings and tools that all of the products are current for.
    basis: Json
    # The targets that the settings named. A product of any other was asked for by a flag.
    configured: list[str]
    # By target, or by "pools/" and target.
    products: dict[str, Product]
    manifest: str


class Ledger:
    """Saved once, at the end of a build. Only ownership can't be worked out again, so that is
    also appended to a journal before each output appears."""

    def __init__(self, folder: str) -> None:
        self._path, self._journal = f"{folder}/ledger", f"{folder}/journal"
        saved = read_checksummed(self._path, _SUBJECT)
        self.was_found = saved is not None
        saved = saved or {"owned": {}, "records": {}}
        # Both are by `Model.stem`, so each path has one owner even while models swap names.
        self.owned: dict[str, list[str]] = saved["owned"]
        self.records: dict[str, LastBuild] = saved["records"]
        is_current = self.was_found and saved["tools"] == tools_digest()
        self.digests = Digests(saved["digests"] if is_current else None)
        self.is_changed = False
        self._replay_journal()

    def model_at(self, stem: str) -> str:
        """The name of the model that was last built there."""
        return self.records[stem].get("model", stem) if stem in self.records else stem

    def claim(self, stem: str, paths: Iterable[str]) -> None:
        owned = set(self.owned.get(stem, ()))
        if new := [path for path in paths if path not in owned]:
            # The leading newline ends whatever a killed build left half written.
            with open(self._journal, "ab") as journal:
                journal.write(b"\n" + json.dumps([1, stem, new]).encode())
            self.own(stem, new)

    def own(self, stem: str, paths: Iterable[str]) -> None:
        self.owned[stem] = sorted({*self.owned.get(stem, ()), *paths})
        self.is_changed = True

    def save(self, *, saw_everything: bool, scratch_folder: str) -> None:
        if not (self.is_changed or self.digests.has_news):
            return
        document = {
            "tools": tools_digest(),
            "owned": self.owned,
            "records": self.records,
            "digests": self.digests.to_json(only_used=saw_everything),
        }
        os.makedirs(scratch_folder, exist_ok=True)
        write_whole(self._path, with_checksum(document, _SUBJECT), scratch_folder)
        remove(self._journal)

    def _replay_journal(self) -> None:
        try:
            with open(self._journal, "rb") as journal:
                lines = journal.readlines()
        except OSError:
            return
        for line in lines:
            with suppress(ValueError, TypeError):
                version, stem, paths = json.loads(line)
                if version == 1:
                    self.own(stem, filter(is_plain_relative, paths))
