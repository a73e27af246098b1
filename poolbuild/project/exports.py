"""The `exports` setting: commands that make a model's source, and the files that they need."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.errors import UsageError, did_you_mean
from poolbuild.project import setting_values

PLACEHOLDER = "{output}"
# The same for every export, as an ONNX file may repeat its own name in that of its external data.
EXPORTED_FILE = "model.onnx"
_KEYS = ("run", "needs")
_EXAMPLE = 'run = ["python", "export.py", "{output}"]'


class Export(NamedTuple):
    """One table of the `exports` setting."""

    # That of the model that it makes.
    name: str
    # The program and its arguments, with PLACEHOLDER where the path of the result goes.
    run: tuple[str, ...]
    # Globs, from the project root.
    needs: tuple[str, ...]


def parse_export(name: str, table: object, header: str) -> Export:
    """`header` is the table's, and starts each message."""
    try:
        if not isinstance(table, dict):
            raise UsageError("expected a table for each export", f"give it {_EXAMPLE}")
        for key, value in table.items():
            if key not in _KEYS:
                raise _unknown_key(key, value)
        for part in name.split("/"):
            setting_values.file_name(part)
        return Export(
            name, _command(table.get("run")), setting_values.paths(table.get("needs", []))
        )
    except UsageError as error:
        raise UsageError(f"{header} {error.cause}", error.remedy) from None


def _command(value: object) -> tuple[str, ...]:
    if not (isinstance(value, list) and value and all(isinstance(x, str) for x in value)):
        cause = "run must be a list of strings: the program, and then each argument"
        raise UsageError(cause, f"no shell splits it, so write {_EXAMPLE}")
    if not value[0] or any("\0" in word for word in value):
        raise setting_values.unexpected(value, "a program and its arguments in run")
    if not any(PLACEHOLDER in word for word in value):
        cause = f"run has no {PLACEHOLDER}, so the command can't know where to write the model"
        raise UsageError(cause, f"write, for example, {_EXAMPLE}")
    return tuple(value)


def _unknown_key(key: str, value: object) -> UsageError:
    otherwise = 'an export has run and needs; other settings go in a models."NAME" table'
    if isinstance(value, dict) and "run" in value:
        otherwise = "if the model's name has a dot, put the name in quotes"
    return UsageError(f"unknown key {key!r}", did_you_mean(key, _KEYS, otherwise))
