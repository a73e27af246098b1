"""How the tables of settings that apply to a model combine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from poolbuild.jobs import Json

_NESTED = ("for", "variants")


def merged(tables: Iterable[Json]) -> Json:
    """Each setting is from the last table that has it, also within `for` and `variants`."""
    result: Json = {}
    for table in tables:
        for key, value in table.items():
            before = result.get(key, {})
            if key in _NESTED and _holds_tables(before) and _holds_tables(value):
                value = before | {x: merged([before.get(x, {}), value[x]]) for x in value}
            result[key] = value
    return result


def _holds_tables(value: object) -> bool:
    """Flags are merged before they are checked."""
    return isinstance(value, dict) and all(isinstance(table, dict) for table in value.values())


def overridden(model: Json, table: Json) -> Json:
    """A variant's settings, or a flag's, win over the model's for every target."""
    left = {
        target: {key: value for key, value in own.items() if key not in table}
        for target, own in model.get("for", {}).items()
    }
    return merged([model | {"for": left}, table])


def with_nested(table: Json) -> Iterator[Json]:
    """The table, and every table of `for` or `variants` within it."""
    yield table
    for key in _NESTED:
        for inner in table.get(key, {}).values():
            yield from with_nested(inner)
