"""Remedies that show the very line to add to the settings."""

import json
import re
from collections.abc import Sequence

from poolbuild.errors import ModelError, listing
from poolbuild.jobs import Source


def setting_line(source: Source, line: str) -> str:
    if source.settings_table is None:
        return f"build it in a project, with the setting:\n  {line}"
    return f"add to the settings:\n  {source.settings_table}\n  {line}"


def outputs_setting(source: Source, tensors: Sequence[str]) -> str:
    return setting_line(source, f"outputs = {json.dumps(list(tensors), ensure_ascii=False)}")


def input_shapes_setting(source: Source, shapes: dict[str, list[int]]) -> str:
    if source.settings_table is None:
        flags = (f"--input-shape {name}={','.join(map(str, s))}" for name, s in shapes.items())
        return "pass, with your sizes: " + " ".join(flags)
    entries = ", ".join(f"{_toml_key(name)} = {shape}" for name, shape in shapes.items())
    return "with your sizes, " + setting_line(source, f"input-shapes = {{ {entries} }}")


def _toml_key(name: str) -> str:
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
