"""The lines of settings that a source's own metadata suggests, among a reader's warnings."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from poolbuild.jobs import OFFER, OWN_PATH
from poolbuild.project.model import Model


def with_open_offers(warnings: Iterable[str], model: Model) -> Iterator[str]:
    """An offer is dropped once its setting is set, to whatever value."""
    for warning in warnings:
        if not warning.startswith(OFFER):
            yield warning
        elif warning.removeprefix(OFFER).partition(" ")[0] not in model.settings.shown:
            yield warning.replace(OWN_PATH, json.dumps(model.graph.label, ensure_ascii=False))
