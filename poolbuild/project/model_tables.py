"""The tables of settings under `models`, indexed so that a model needn't be tried against all."""

from __future__ import annotations

from poolbuild.jobs import Json
from poolbuild.project.file_names import composed
from poolbuild.project.name_globs import fixed_start, matches


class ModelTables(dict[str, Json]):
    """Each glob's parsed table, in the file's order."""

    def __init__(self, tables: dict[str, Json]) -> None:
        super().__init__(tables)
        self._by_start: dict[str, list[tuple[int, str]]] = {}
        for place, glob in enumerate(tables):
            self._by_start.setdefault(fixed_start(glob), []).append((place, glob))
        self._lengths = set(map(len, self._by_start))

    def globs_for(self, name: str) -> tuple[str, ...]:
        """Those that match, in the file's order."""
        starts = {composed(name)[:length] for length in self._lengths}
        possible = sorted(each for start in starts for each in self._by_start.get(start, ()))
        return tuple(glob for _, glob in possible if matches(name, glob))
