"""Finds the weights that lie beside a graph, where no setting names them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from poolbuild.project.file_names import folded, to_text
from poolbuild.sources import GRAPH_EXTENSIONS, SOURCES, WEIGHT_EXTENSIONS, Identity

# Gives the fields of a file's `Identity`, so that the caller can remember them between builds.
Identify = Callable[[str], Sequence[Any]]


class Choice(NamedTuple):
    """The weight file that belongs to a graph, if one clearly does."""

    chosen: str | None = None
    # If none could be chosen, those that the user might mean.
    candidates: Sequence[str] = ()


class WeightFiles:
    """The weight files of one folder. Names are those within it, as text."""

    def __init__(self, folder: str, files: Iterable[str], identify: Identify) -> None:
        self._folder, self._identify = folder, identify
        # By extension, then by folded stem.
        self._files: dict[str | None, dict[str, list[str]]] = {}
        for file in map(to_text, files):
            if file.lower().endswith(WEIGHT_EXTENSIONS):
                stem, extension = os.path.splitext(file)
                by_stem = self._files.setdefault(extension.lower(), {})
                by_stem.setdefault(folded(stem), []).append(file)

    def choose(self, graph_stem: str, source_format: str) -> Choice:
        """The file with the graph's stem, else the only one, unless that is another graph's."""
        by_stem = self._files.get(SOURCES[source_format].weights_extension)
        if not by_stem:
            return Choice()
        if alike := by_stem.get(folded(graph_stem)):
            own = [file for file in alike if os.path.splitext(file)[0] == graph_stem]
            if not own and self._owners(folded(graph_stem), source_format) - {graph_stem}:
                return Choice()
            own = own or alike
            return Choice(own[0]) if len(own) == 1 else Choice(None, own)
        free = [
            file
            for stem, files in by_stem.items()
            if not self._owners(stem, source_format)
            for file in files
        ]
        return Choice(free[0]) if len(by_stem) == len(free) == 1 else Choice(None, free)

    def _owners(self, stem: str, source_format: str) -> set[str]:
        """The stems of the networks that have this one when folded, excluded or not.

        A training net owns nothing: its weights are meant for the deploy net beside it.
        """
        owners = set()
        for file in self._graphs.get(stem, ()):
            if file.lower().endswith(SOURCES[source_format].graph_extensions):
                identity = Identity(source_format)
                # One that can't be read may well be a network.
                with suppress(OSError):
                    identity = Identity(*self._identify(f"{self._folder}/{file}"))
                if identity.format and not identity.is_training:
                    owners.add(to_text(os.path.splitext(file)[0]))
        return owners

    @cached_property
    def _graphs(self) -> dict[str, list[str]]:
        """All files on the disk with a graph's extension, by folded stem."""
        by_stem: dict[str, list[str]] = {}
        with suppress(OSError):
            for file in os.listdir(self._folder):
                if file.lower().endswith(GRAPH_EXTENSIONS):
                    by_stem.setdefault(folded(to_text(file.rpartition(".")[0])), []).append(file)
        return by_stem
