"""Finds the outputs that no model would write now."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.engine.outputs.ledger import Ledger
from poolbuild.engine.outputs.paths import REPORT_OWNER
from poolbuild.project.discovery import Found, Skipped, stem_of
from poolbuild.project.root import Project


class Leftovers(NamedTuple):
    # Model names by stem, where the source is gone.
    orphans: dict[str, str]
    # Stems by model name, where `name` has changed. They stay until the model builds.
    former_stems: dict[str, list[str]]


def find_leftovers(project: Project, everything: list[Found], ledger: Ledger) -> Leftovers:
    present = [found for found in everything if not isinstance(found, Skipped)]
    names = {found.name for found in present}
    # A folder that can't be listed may well still hold its models.
    unlisted = tuple(name.removeprefix("/") for name in names if name.endswith("/"))
    in_use = {REPORT_OWNER, *(stem_of(project, found) for found in present)}
    leftovers = Leftovers({}, {})
    for stem in sorted(ledger.owned.keys() - in_use):
        if (name := ledger.model_at(stem)) in names:
            leftovers.former_stems.setdefault(name, []).append(stem)
        elif not stem.startswith(unlisted):
            leftovers.orphans[stem] = name
    return leftovers
