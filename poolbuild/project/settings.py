"""Every setting, in one table, and what the settings come to for one model."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from poolbuild.errors import UsageError, did_you_mean, listing
from poolbuild.jobs import ArtifactOptions, Json, ReadOptions
from poolbuild.project import app_values, remote_address, size_values, values
from poolbuild.targets import DEFAULT_TARGET, TARGETS


def _as_json(value: object) -> Any:
    return json.loads(json.dumps(value))


class Setting(NamedTuple):
    """A key named like a field of `ReadOptions` or `ArtifactOptions` fills that field."""

    parse: Callable[[Any], Any]
    # "both" is a model's setting that the top level may set for all models.
    scope: Literal["project", "model", "both"]
    # The parsed value as a manifest shows it.
    show: Callable[[Any], Any] = _as_json
    # The files that the parsed value names, by their role in `Source.files`.
    files: Callable[[Any], dict[str, str]] | None = None


SETTINGS = {
    "sources": Setting(values.paths, "project"),
    "exclude": Setting(values.paths, "project"),
    "output": Setting(values.path, "project"),
    "cache-size": Setting(values.byte_count, "project"),
    "remote-cache": Setting(remote_address.parse_setting, "project"),
    "remote-cache-read-only": Setting(values.switch, "project"),
    "targets": Setting(values.targets, "both"),
    "precision": Setting(values.precision, "both"),
    "layout": Setting(values.layout, "both"),
    "input-shapes": Setting(size_values.input_shapes, "both", size_values.show_input_shapes),
    "sizes": Setting(size_values.sizes, "both", size_values.show_sizes),
    "outputs": Setting(values.texts, "both"),
    "average-divisor": Setting(values.average_divisor, "both"),
    "keep-fp32": Setting(values.texts, "both"),
    "image-inputs": Setting(
        app_values.image_inputs, "both", app_values.show_image_inputs, app_values.mean_files
    ),
    "labels": Setting(values.path, "both", files=lambda path: {"labels": path}),
    "rename": Setting(app_values.renames, "both", dict),
    "metadata": Setting(app_values.metadata, "both", dict),
    "deployment-target": Setting(app_values.deployment_target, "both"),
    "samples": Setting(values.paths, "both"),
    "tolerance": Setting(values.tolerance, "both"),
    "weights": Setting(values.path, "model", files=lambda path: {"weights": path}),
    "name": Setting(values.file_name, "model"),
}


class ModelSettings(NamedTuple):
    targets: tuple[str, ...]
    read_options: ReadOptions
    options: ArtifactOptions
    # Those that differ from their defaults, as the manifest shows them.
    shown: Json
    # Paths from the project root, by role.
    files: dict[str, str]
    # Globs, from the project root.
    samples: tuple[str, ...] = ()
    tolerance: float | None = None

    def reads_samples(self, target: str) -> bool:
        """Whether the model has samples, and they shape its whole artifact for this target."""
        return bool(self.samples) and TARGETS[target].reads_samples(self.options.precision)

    def options_for(self, target: str) -> ArtifactOptions:
        return TARGETS[target].used_options(self.options)


def parse_table(table: object, scope: Literal["project", "model"], header: str = "") -> Json:
    """Check one table of settings, and parse its values."""
    where = f"{header} " if header else ""
    if not isinstance(table, dict):
        raise UsageError(f"{where}must be a table of settings")
    allowed = [key for key, setting in SETTINGS.items() if setting.scope in (scope, "both")]
    parsed = {}
    for key, value in table.items():
        if key not in allowed:
            raise _misplaced(key, value, scope, allowed, where)
        try:
            parsed[key] = SETTINGS[key].parse(value)
        except UsageError as error:
            raise UsageError(f"{where}{key}: {error.cause}", error.remedy) from None
    return parsed


def resolve(parsed: Json) -> ModelSettings:
    """Sort parsed settings into what the compiler, the manifest and discovery each need."""
    defaults = ReadOptions._field_defaults | ArtifactOptions._field_defaults
    fields, shown, files = dict(defaults), {}, {}
    for key, value in sorted(parsed.items()):
        setting, field = SETTINGS[key], key.replace("-", "_")
        if field in defaults and value != defaults[field]:
            fields[field] = value
            shown[key] = setting.show(value)
        elif key in ("name", "samples", "tolerance") and value != ():
            shown[key] = setting.show(value)
        if setting.files:
            files.update(setting.files(value))
    return ModelSettings(
        parsed.get("targets", (DEFAULT_TARGET,)),
        ReadOptions._make(fields[name] for name in ReadOptions._fields),
        ArtifactOptions._make(fields[name] for name in ArtifactOptions._fields),
        shown,
        files,
        parsed.get("samples", ()),
        parsed.get("tolerance"),
    )


def _misplaced(key: str, value: object, scope: str, allowed: list[str], where: str) -> UsageError:
    if key in SETTINGS and scope == "model":
        return UsageError(f"{where}{key} can't be set per model", "move it to the top level")
    if key in SETTINGS:
        return UsageError(f"{where}{key} is set per model", 'move it to a models."NAME" table')
    known = [*allowed, "models"] if scope == "project" else allowed
    otherwise = f"the settings here are {listing(known, most=len(known))}"
    if isinstance(value, dict) and scope == "model":
        otherwise = "if the model's name has a dot, put the name in quotes"
    if key == "tool":
        otherwise = "in poolbuild.toml, settings stand at the top level, with no [tool.poolbuild]"
    return UsageError(f"{where}unknown setting {key!r}", did_you_mean(key, known, otherwise))
