"""What poolbuild knows about one output folder: what it wrote there, and from what."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypedDict

from poolbuild.engine.checksums import read_checksummed, with_checksum
from poolbuild.engine.inputs.digests import Digests
from poolbuild.engine.inputs.tools import tools_digest
from poolbuild.engine.outputs.paths import EXPORTS_OWNER, MANIFEST_SUFFIX
from poolbuild.engine.whole_files import is_plain_relative, remove, write_whole
from poolbuild.jobs import Digest, Json, Key

_SUBJECT = "ledger 1"


class Product(TypedDict):
    """What one target made of a model: its whole artifact, or one for each pool."""

    key: Key
    # Digests, by path within the output folder.
    outputs: dict[str, Digest]
    warnings: list[str]
    # Its share of the manifest. Left as JSON text, which a build with nothing to do needn't parse.
    details: str
    # Some of its pools were refused, and it holds the others.
    is_partial: bool


class LastBuild(TypedDict):
    """How one model was last built."""

    model: str
    # The sources, settings and tools that all of the products are current for.
    basis: Json
    # The targets that the settings named. A product of any other was asked for by a flag.
    configured: list[str]
    # By target, or by "pools/" and target.
    products: dict[str, Product]
    # Its digest.
    manifest: Digest


class Ledger:
    """Saved once, at the end of a build.

    All of it can be worked out again, except which bytes poolbuild wrote. So those are also
    appended to a journal before each output appears, in case the build is killed.
    """

    def __init__(self, folder: str) -> None:
        self.path, self.journal = f"{folder}/ledger", f"{folder}/journal"
        saved = read_checksummed(self.path, _SUBJECT)
        self.was_found = saved is not None
        saved = saved or {"owned": {}, "records": {}}
        # Both are by `Model.stem`, so each path has one owner even while models swap names.
        self.owned: dict[str, list[str]] = saved["owned"]
        self.records: dict[str, LastBuild] = saved["records"]
        # By output, the digest that it was given. Two if a build was killed while replacing it.
        self.written: dict[str, list[Digest]] = saved.get("written") or self._recorded_digests()
        # The path from the output folder to the root of the project that builds there.
        self.project: str | None = saved.get("project")
        # By stem, the model that a manifest names, where there is no record of its build.
        self.recovered_models: dict[str, str] = {}
        is_current = self.was_found and saved["tools"] == tools_digest()
        self.digests = Digests(saved["digests"] if is_current else None)
        self.is_changed = False
        self._replay_journal()
        # Version 0.1.0 noted only the paths of what it wrote.
        self.may_lack_digests = self.is_changed or "written" not in saved

    def model_at(self, stem: str) -> str:
        """The name of the model that was last built there."""
        if stem in self.records:
            return self.records[stem].get("model", stem)
        return self.recovered_models.get(stem, stem.removeprefix(EXPORTS_OWNER))

    def claim(self, stem: str, digests: Mapping[str, Digest]) -> None:
        """Note that these outputs are about to hold these bytes, in a way that survives a kill."""
        owned = set(self.owned.get(stem, ()))
        new = {
            output: digest
            for output, digest in digests.items()
            if output not in owned or digest not in self.written.get(output, ())
        }
        if new:
            # The leading newline ends whatever a killed build left half written.
            with open(self.journal, "ab") as journal:
                journal.write(b"\n" + json.dumps([1, stem, new]).encode())
            self.own(stem, new)

    def own(self, stem: str, digests: Mapping[str, Digest | None]) -> None:
        self.owned[stem] = sorted({*self.owned.get(stem, ()), *digests})
        for output, digest in digests.items():
            if digest:
                self.written[output] = [*self.written.get(output, ()), digest]
        self.is_changed = True

    def disown(self, stem: str, outputs: Iterable[str]) -> None:
        """With its last output, the model is forgotten."""
        remaining = set(self.owned.pop(stem, ()))
        for output in outputs:
            remaining.discard(output)
            self.written.pop(output, None)
        if remaining:
            self.owned[stem] = sorted(remaining)
        else:
            self.records.pop(stem, None)
        self.is_changed = True

    def save(self, *, saw_everything: bool, scratch_folder: str) -> None:
        if not (self.is_changed or self.digests.has_news):
            return
        document = {
            "tools": tools_digest(),
            "project": self.project,
            "owned": self.owned,
            "written": self.written,
            "records": self.records,
            "digests": self.digests.to_json(only_used=saw_everything),
        }
        os.makedirs(scratch_folder, exist_ok=True)
        write_whole(self.path, with_checksum(document, _SUBJECT), scratch_folder)
        remove(self.journal)

    def _recorded_digests(self) -> dict[str, list[Digest]]:
        written = {}
        for stem, record in self.records.items():
            written[stem + MANIFEST_SUFFIX] = [record["manifest"]]
            for product in record["products"].values():
                written |= {output: [digest] for output, digest in product["outputs"].items()}
        return written

    def _replay_journal(self) -> None:
        try:
            with open(self.journal, "rb") as journal:
                lines = journal.readlines()
        except OSError:
            return
        for line in lines:
            with suppress(ValueError, TypeError, AttributeError):
                version, stem, outputs = json.loads(line)
                digests = outputs if isinstance(outputs, dict) else dict.fromkeys(outputs)
                if version == 1 and isinstance(stem, str):
                    self.own(stem, {o: d for o, d in digests.items() if is_plain_relative(o)})
