"""The `exports` setting: commands that make a model's source, and the files that they need."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.errors import UsageError, did_you_mean
from poolbuild.project import setting_values

OUTPUT, FOLDER = "{output}", "{folder}"
# The same for every export, as an ONNX file may repeat its own name in that of its external data.
EXPORTED_FILE = "model.onnx"
_KEYS = ("run", "needs")
_EXAMPLE = 'run = ["python", "export.py", "{output}"]'


class Export(NamedTuple):
    """One table of the `exports` setting."""

    # That of the model that it makes, or of the folder that its models are in.
    name: str
    # The program and its arguments, with OUTPUT or FOLDER where the path of the result goes.
    run: tuple[str, ...]
    # Globs, from the project root.
    needs: tuple[str, ...]

    @property
    def fills_a_folder(self) -> bool:
        return any(FOLDER in word for word in self.run)

    @property
    def placeholder(self) -> str:
        return FOLDER if self.fills_a_folder else OUTPUT


class FolderContents(NamedTuple):
    """What an export wrote in FOLDER, by the paths within it. External data is in neither list."""

    graphs: tuple[str, ...]
    assets: tuple[str, ...]


def is_graph(name: str) -> bool:
    return name.lower().endswith(".onnx")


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
    used = [each for each in (OUTPUT, FOLDER) if any(each in word for word in value)]
    if not used:
        cause = f"run has no {OUTPUT} or {FOLDER}, so the command can't know where to write"
        raise UsageError(cause, f"write, for example, {_EXAMPLE}")
    if len(used) > 1:
        remedy = f"keep {OUTPUT} for one ONNX file, or {FOLDER} for several and their assets"
        raise UsageError(f"run has both {OUTPUT} and {FOLDER}", remedy)
    return tuple(value)


def _unknown_key(key: str, value: object) -> UsageError:
    otherwise = 'an export has run and needs; other settings go in a models."NAME" table'
    if isinstance(value, dict) and "run" in value:
        otherwise = "if the model's name has a dot, put the name in quotes"
    return UsageError(f"unknown key {key!r}", did_you_mean(key, _KEYS, otherwise))
