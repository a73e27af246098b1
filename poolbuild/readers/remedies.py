"""Remedies that show the very line to add to the settings."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from poolbuild import file_roles
from poolbuild.errors import ModelError, listing
from poolbuild.jobs import Source


def _settings_lines(source: Source, *lines: str) -> str:
    if source.has_settings_table:
        # TOML refuses a second table with the same header.
        return "\n  ".join([f"add to your table {source.settings_table}:", *lines])
    return "\n  ".join(["add to the settings:", str(source.settings_table), *lines])


def _flags(flags: Iterable[tuple[str, str]]) -> str:
    """For a shell. Only after an = may a value begin with a dash."""
    return " ".join(
        flag + ("=" if value.startswith("-") else " ") + shlex.quote(value) for flag, value in flags
    )


def outputs_setting(source: Source, tensors: Sequence[str]) -> str:
    if source.settings_table is None:
        return "pass " + _flags(("--output-tensor", name) for name in tensors)
    return _settings_lines(source, _toml_entry(("outputs", list(tensors))))


def one_of_setting(source: Source, key: str, choices: Mapping[str, str]) -> str:
    """`choices` says for each value when it is the right one."""
    if source.settings_table is None:
        lines = (f"--set {key}={value}  # {when}" for value, when in choices.items())
        return "\n  ".join(["pass one of these:", *lines])
    lines = (f"{_toml_entry((key, value))}  # {when}" for value, when in choices.items())
    return f"choose one of these lines, and {_settings_lines(source, *lines)}"


def one_signature(source: Source, keys: Iterable[str]) -> str:
    return one_of_setting(source, "signature", dict.fromkeys(keys, "builds only this one"))


def constants_setting(source: Source, values: Mapping[str, object]) -> str:
    table = f"{{ {', '.join(map(_toml_entry, values.items()))} }}"
    if source.settings_table is None:
        return "pass " + _flags([("--set", f"constants={table}")])
    return _settings_lines(source, f"constants = {table}")


def input_shapes_setting(source: Source, shapes: Mapping[str, list[int]]) -> str:
    return sizes_settings(source, {}, shapes)


def sizes_settings(
    source: Source, sizes: Mapping[str, int | str], shapes: Mapping[str, list[int]]
) -> str:
    """The `sizes` line for axes that have names, and the `input-shapes` line for other inputs."""
    if source.settings_table is None:
        flags = [
            *(("--size", f"{name}={size}") for name, size in sizes.items()),
            *(("--input-shape", f"{name}={','.join(map(str, s))}") for name, s in shapes.items()),
        ]
        return "pass, with your sizes (numbers, or ranges such as 1..64): " + _flags(flags)
    lines = [
        f"{setting} = {{ {', '.join(map(_toml_entry, entries.items()))} }}"
        for setting, entries in (("sizes", sizes), ("input-shapes", shapes))
        if entries
    ]
    addition = _settings_lines(source, *lines)
    return f'with your sizes (numbers, or ranges such as "1..64"), {addition}'


def _toml_entry(entry: tuple[str, object]) -> str:
    return f"{toml_key(entry[0])} = {json.dumps(entry[1], ensure_ascii=False)}"


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def no_weights_error(source: Source, extension: str) -> ModelError:
    graph, several = source.files[file_roles.GRAPH], source.weight_candidates
    usual = graph.label.removesuffix(graph.path.suffix) + extension
    example = next(iter(several), f"path/to/weights{extension}")
    if source.settings_table is None:
        naming = "pass " + _flags([("--weights", example)])
    else:
        naming = _settings_lines(source, _toml_entry(("weights", example)))
    state = f"{listing(several)} could each be them" if several else f"it has no {extension} file"
    return ModelError(
        f"the net needs trained weights, and {state}",
        f"save them as {usual}, or {naming}",
    )
