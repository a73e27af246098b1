"""Remedies that show the very line to add to the settings."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence

from poolbuild.errors import ModelError, listing
from poolbuild.jobs import Source


def setting_line(source: Source, line: str) -> str:
    if source.settings_table is None:
        return f"build it in a project, with the setting:\n  {line}"
    return f"add to the settings:\n  {source.settings_table}\n  {line}"


def outputs_setting(source: Source, tensors: Sequence[str]) -> str:
    return setting_line(source, f"outputs = {json.dumps(list(tensors), ensure_ascii=False)}")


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
        return "pass, with your sizes: " + " ".join(map(shlex.join, flags))
    lines = [
        f"{setting} = {{ {', '.join(map(_toml_entry, entries.items()))} }}"
        for setting, entries in (("sizes", sizes), ("input-shapes", shapes))
        if entries
    ]
    return "with your sizes, " + setting_line(source, "\n  ".join(lines))


def _toml_entry(entry: tuple[str, object]) -> str:
    return f"{toml_key(entry[0])} = {json.dumps(entry[1], ensure_ascii=False)}"


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def no_weights_error(source: Source, extension: str) -> ModelError:
    graph, several = source.files["graph"], source.weight_candidates
    usual = graph.label.removesuffix(graph.path.suffix) + extension
    example = json.dumps(next(iter(several), f"path/to/weights{extension}"), ensure_ascii=False)
    state = f"{listing(several)} could each be them" if several else f"it has no {extension} file"
    return ModelError(
        f"the net needs trained weights, and {state}",
        f"save them as {usual}, or " + setting_line(source, f"weights = {example}"),
    )
