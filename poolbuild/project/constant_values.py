"""The parser of the setting `constants`."""

from __future__ import annotations

import math

from poolbuild.errors import UsageError
from poolbuild.jobs import Numbers
from poolbuild.limits import RANK
from poolbuild.project.setting_values import text, unexpected


def constants(value: object) -> tuple[tuple[str, Numbers], ...]:
    if not isinstance(value, dict):
        raise unexpected(value, "a table such as { ratio = [0.25] }")
    parsed = {}
    for name in sorted(map(text, value)):
        try:
            parsed[name], _ = _with_shape(value[name], RANK)
        except UsageError as error:
            raise UsageError(f"{name!r}: {error.cause}", error.remedy) from None
    return tuple(parsed.items())


def _with_shape(value: object, axes_left: int) -> tuple[Numbers, tuple[int, ...]]:
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value, ()
    if isinstance(value, dict):
        remedy = "if the input's name has a dot, put the name in quotes"
        raise UsageError("expected numbers, found a table", remedy)
    if not isinstance(value, list | tuple) or not axes_left:
        raise unexpected(value, "a finite number, true or false, or a list of them")
    items = [_with_shape(item, axes_left - 1) for item in value]
    shapes = {shape for _, shape in items}
    if len(shapes) > 1:
        raise unexpected(value, "rows of one length")
    return tuple(item for item, _ in items), (len(items), *next(iter(shapes), ()))
