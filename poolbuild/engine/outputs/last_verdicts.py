"""Remembers how each artifact's last verification went, for the report and for `diff`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from poolbuild.engine.checksums import read_checksummed, with_checksum
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.whole_files import write_whole
from poolbuild.jobs import Json
from poolbuild.results import ModelResult

_SUBJECT = "verdicts 1"


def last_verdicts(tree: Tree) -> dict[str, Json]:
    """The last verification of each artifact whose bytes and source are still those, by path."""
    saved = read_checksummed(f"{tree.bookkeeping}/verdicts", _SUBJECT) or {}
    states = _states(tree) if saved else {}
    return {
        path: verdict for path, verdict in saved.items() if states.get(path) == verdict.get("of")
    }


def record_verdicts(tree: Tree, results: Iterable[ModelResult]) -> None:
    verdicts, states = last_verdicts(tree), _states(tree)
    for result in results:
        for each in result.verifications:
            verdicts[each.path] = {**each._asdict(), "of": states[each.path]}
    os.makedirs(tree.scratch, exist_ok=True)
    write_whole(f"{tree.bookkeeping}/verdicts", with_checksum(verdicts, _SUBJECT), tree.scratch)


def _states(tree: Tree) -> dict[str, str]:
    return {
        tree.label(output): f"{product['key']} {tree.digest(output)}"
        for record in tree.ledger.records.values()
        for product in record["products"].values()
        for output in product["outputs"]
    }
