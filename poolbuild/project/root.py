"""Finds a project's root and loads its settings."""

import json
import os
import re
from collections.abc import Iterator
from itertools import filterfalse
from typing import NamedTuple

from poolbuild.encoding.text import (
    SAVE_AS_UTF8,
    decode_text,
    describe_undecoded,
    is_decoded,
    line_holding,
)
from poolbuild.errors import UsageError, describe_os_error
from poolbuild.jobs import Json
from poolbuild.project.exports import Export, parse_export
from poolbuild.project.file_names import path_of, to_path, to_text
from poolbuild.project.model_tables import ModelTables
from poolbuild.project.name_globs import matches
from poolbuild.project.setting_tables import merged, overridden, with_nested
from poolbuild.project.settings import ModelSettings, parse_table, resolve

# The folder, within the output folder, of all that only poolbuild reads.
BOOKKEEPING = ".poolbuild"
OWN_FILE = "poolbuild.toml"
SHARED_FILE = "pyproject.toml"
SETTINGS_FILES = (OWN_FILE, SHARED_FILE)
_JSON_TEXT = json.JSONEncoder(ensure_ascii=False)


class Project(NamedTuple):
    """A project's folders and its parsed settings."""

    # All three are absolute.
    root: str
    sources: tuple[str, ...]
    output: str
    settings_file: str | None
    top_level: Json
    model_tables: ModelTables
    exports: tuple[Export, ...] = ()

    @property
    def may_lack_sources(self) -> bool:
        """A project whose models are all exported needs no models/, and git keeps no empty one."""
        return bool(self.exports) and "sources" not in self.top_level

    def label(self, path: str) -> str:
        """How messages and manifests name an absolute path."""
        if path.startswith(self.root + "/"):
            return to_text(path[len(self.root) + 1 :])
        return to_text(os.path.relpath(path, self.root))

    @property
    def exports_folder(self) -> str:
        return f"{self.output}/{BOOKKEEPING}/exports"

    def export_folder(self, export: Export) -> str:
        """Where an export's result and log are kept, among the output folder's bookkeeping."""
        flat_name = export.name.replace("%", "%25").replace("/", "%2F")
        return f"{self.exports_folder}/{to_path(flat_name)}"

    def settings_for(self, name: str) -> ModelSettings:
        return resolve(self.table_for(name))

    def table_for(self, name: str) -> Json:
        own = (self.model_tables[glob] for glob in self.model_tables.globs_for(name))
        return merged([self.top_level, *own])

    def variants_of(self, name: str) -> Iterator[tuple[str, Json]]:
        """The name of each variant of a model, without the model's, and all of its settings."""
        model = self.table_for(name)
        for variant, table in model.pop("variants", {}).items():
            renamed = {"name": f"{model['name']}-{variant}"} if "name" in model else {}
            own = (
                self.model_tables[glob]
                for glob in self.model_tables.globs_for(f"{name}-{variant}")
                if not matches(name, glob)
            )
            yield variant, overridden(overridden(model | renamed, table), merged(own))

    @property
    def every_table(self) -> Iterator[Json]:
        for table in (self.top_level, *self.model_tables.values()):
            yield from with_nested(table)

    def table_header(self, name: str, variant: str | None = None) -> str:
        header = _header(self.settings_file, name)
        return f"{header[:-1]}.variants.{_JSON_TEXT.encode(variant)}]" if variant else header


def find_root(start: str | os.PathLike[str] | None = None) -> str:
    """The nearest folder upward with settings or a tasks.py, else the one to start from."""
    folder = os.path.realpath(start or os.getcwd())
    if not os.path.isdir(folder):
        raise UsageError(f"{start} is not a folder", "check the path")
    return marked_root(folder) or folder


def marked_root(folder: str) -> str | None:
    """The nearest folder upward with settings or a tasks.py."""
    while not (os.path.isfile(f"{folder}/tasks.py") or _has_settings(folder)):
        folder, child = os.path.dirname(folder), folder
        if folder == child:
            return None
    return folder


def load_project(root: str) -> Project:
    file, table = read_settings(root) or (None, {})
    try:
        return _parse_project(root, file, table)
    except UsageError as error:
        raise error.at(file=file) from None


def read_settings(folder: str) -> tuple[str, Json] | None:
    """The name of the folder's settings file and its unchecked table, if it has one."""
    own, shared = (_read_toml(folder, name) for name in SETTINGS_FILES)
    table = _our_table(shared or {})
    if table is None:
        return None if own is None else (OWN_FILE, own)
    if own is not None:
        raise UsageError(f"both {OWN_FILE} and {SHARED_FILE} hold settings", "keep one of them")
    if not isinstance(table, dict):
        raise UsageError("[tool.poolbuild] must be a table of settings", file=SHARED_FILE)
    return SHARED_FILE, table


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _has_settings(folder: str) -> bool:
    """Broken settings count: loading them gives the error."""
    try:
        return read_settings(folder) is not None
    except UsageError:
        return True


def _read_toml(folder: str, name: str) -> Json | None:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            text = decode_text(file.read())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(*describe_os_error(error)) from None
    except UnicodeDecodeError as error:
        raise UsageError(f"not valid {error.encoding}", SAVE_AS_UTF8, file=name) from None
    if name == SHARED_FILE and "poolbuild" not in text:
        return None
    import tomllib

    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r" \(at line (\d+), column \d+\)", str(error))
        cause = str(error).replace(place[0], "") if place else str(error)
        line = int(place[1]) if place else None
        # repr shows what an editor hides, such as a no-break space.
        remedy = f"fix the line {text.split(chr(10))[line - 1]!r:.200}" if line else "fix its end"
        raise UsageError(f"not valid TOML: {cause}", remedy, file=name, line=line) from None
    if not is_decoded(text):
        # Comments, and the tables of other tools, may hold what they like.
        ours = document if name == OWN_FILE else _our_table(document)
        for part in filterfalse(is_decoded, _strings(ours)):
            line = line_holding(part, text)
            raise UsageError(describe_undecoded(part), SAVE_AS_UTF8, file=name, line=line)
    return document


def _our_table(pyproject: Json) -> object:
    tool = pyproject.get("tool")
    return tool.get("poolbuild") if isinstance(tool, dict) else None


def _strings(value: object) -> Iterator[str]:
    """Every key and string within a TOML value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _strings(item)


def _header(settings_file: str | None, name: str, section: str = "models") -> str:
    prefix = "" if settings_file == OWN_FILE else "tool.poolbuild."
    return f"[{prefix}{section}.{_JSON_TEXT.encode(name)}]"


def _parse_project(root: str, file: str | None, table: Json) -> Project:
    per_model = table.pop("models", {})
    if not isinstance(per_model, dict):
        raise UsageError(
            "models must hold a table per model",
            f"write {_header(file, 'NAME')}; the folders to search are set with `sources`",
        )
    exports = _parse_exports(file, table.pop("exports", {}))
    top_level = parse_table(table, "project")
    model_tables = ModelTables(
        {
            glob: parse_table(settings, "model", f"{_header(file, glob)} ")
            for glob, settings in per_model.items()
        }
    )

    sources = tuple(dict.fromkeys(path_of(root, x) for x in top_level.get("sources", ["models"])))
    output = path_of(root, top_level.get("output", "build"))
    project = Project(root, sources, output, file, top_level, model_tables, exports)
    for source in sources:
        if is_within(os.path.realpath(source), os.path.realpath(output)):
            raise UsageError(
                f"the output folder {project.label(output)!r} holds the sources in "
                f"{project.label(source)!r}, which a build could overwrite",
                "set `output` to a folder of its own",
            )
    return project


def _parse_exports(file: str | None, tables: object) -> tuple[Export, ...]:
    if not isinstance(tables, dict) or isinstance(tables.get("run"), list | str):
        remedy = f"write {_header(file, 'NAME', 'exports')}, with run and needs under it"
        raise UsageError("exports must hold a table per model", remedy)
    return tuple(
        parse_export(name, table, _header(file, name, "exports")) for name, table in tables.items()
    )
