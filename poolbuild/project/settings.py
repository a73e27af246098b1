"""Every setting, in one table, and what the settings come to for one model."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from poolbuild import file_roles
from poolbuild.errors import UsageError, did_you_mean, listing
from poolbuild.jobs import ArtifactOptions, Json, ReadOptions
from poolbuild.project import (
    app_values,
    constant_values,
    decoder_values,
    remote_address,
    setting_values,
    size_values,
)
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
    "sources": Setting(setting_values.paths, "project"),
    "exclude": Setting(setting_values.paths, "project"),
    "output": Setting(setting_values.path, "project"),
    "cache-size": Setting(setting_values.byte_count, "project"),
    "remote-cache": Setting(remote_address.parse_setting, "project"),
    "remote-cache-read-only": Setting(setting_values.switch, "project"),
    "targets": Setting(setting_values.targets, "both"),
    "precision": Setting(setting_values.precision, "both"),
    "layout": Setting(setting_values.layout, "both"),
    "integer-ports": Setting(setting_values.integer_ports, "both"),
    "accelerator": Setting(setting_values.accelerator, "both"),
    "input-shapes": Setting(size_values.input_shapes, "both", size_values.show_input_shapes),
    "sizes": Setting(size_values.sizes, "both", size_values.show_sizes),
    "constants": Setting(constant_values.constants, "both", lambda value: _as_json(dict(value))),
    "decoder": Setting(decoder_values.decoder, "both", decoder_values.show_decoder),
    "state": Setting(app_values.state, "both", dict),
    "outputs": Setting(setting_values.texts, "both"),
    "average-divisor": Setting(setting_values.average_divisor, "both"),
    "resize-grid": Setting(setting_values.resize_grid, "both"),
    "lrn-size": Setting(setting_values.lrn_size, "both"),
    "signature": Setting(setting_values.signature, "both"),
    "variable-tensors": Setting(setting_values.variable_tensors, "both"),
    "keep-fp32": Setting(setting_values.texts, "both"),
    "layer-precision": Setting(setting_values.layer_precisions, "both", dict),
    "max-error": Setting(setting_values.max_error, "both"),
    "int4-form": Setting(setting_values.int4_form, "both"),
    "image-inputs": Setting(
        app_values.image_inputs, "both", app_values.show_image_inputs, app_values.mean_files
    ),
    "labels": Setting(setting_values.path, "both", files=lambda path: {file_roles.LABELS: path}),
    "rename": Setting(app_values.renames, "both", dict),
    "metadata": Setting(app_values.metadata, "both", dict),
    "deployment-target": Setting(app_values.deployment_target, "both"),
    "samples": Setting(setting_values.paths, "both"),
    "tolerance": Setting(setting_values.tolerance, "both"),
    "max-size": Setting(setting_values.size_limit, "both"),
    "assets": Setting(setting_values.paths, "both"),
    "weights": Setting(setting_values.path, "model", files=lambda path: {file_roles.WEIGHTS: path}),
    "name": Setting(setting_values.file_name, "model"),
}


# The kinds of table. One of `for.TARGET` is a target's, and one of `variants.NAME` a variant's.
Scope = Literal["project", "model", "variant", "target"]
# A target shares the model's manifest, and with it the model's name, targets and assets.
_NOT_FOR_A_TARGET = ("name", "targets", "assets")
# Those that never reach the compiler as options, and that the manifest shows all the same.
_FOR_THE_ENGINE = ("name", "samples", "tolerance", "max-size", "assets")
_NESTED: dict[str, Scope] = {"for": "target", "variants": "variant"}


class ModelSettings(NamedTuple):
    """The settings of one model, once all the tables that match it are merged."""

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
    # In bytes.
    max_size: int | None = None
    # Globs, from the project root.
    assets: tuple[str, ...] = ()
    # For each target that `for` gives other settings: all of its settings.
    by_target: Mapping[str, ModelSettings] = MappingProxyType({})
    # In one of those, the settings that differ from the model's, as the manifest shows them.
    differing: Mapping[str, Any] = MappingProxyType({})

    def for_target(self, target: str) -> ModelSettings:
        return self.by_target.get(target, self)

    def reads_samples(self, target: str) -> bool:
        """Whether the model has samples, and they shape its whole artifact for this target."""
        own = self.for_target(target)
        return bool(own.samples) and TARGETS[target].reads_samples(own.options)

    def uses_statistics(self, target: str) -> bool:
        own = self.for_target(target)
        return TARGETS[target].uses_statistics(own.options, own.read_options, bool(own.samples))

    def shown_for(self, targets: Iterable[str]) -> Json:
        """`shown`, and what differs for these targets under keys such as "for.mnn.precision"."""
        return self.shown | {
            f"for.{target}.{key}": value
            for target in sorted(targets)
            for key, value in self.for_target(target).differing.items()
        }


def parse_table(table: object, scope: Scope, header: str = "") -> Json:
    """Check one table of settings, and parse its values. `header` starts each message."""
    if not isinstance(table, dict):
        raise UsageError(f"{header.rstrip('. ')} must be a table of settings".strip())
    allowed = _keys_of(scope)
    parsed: Json = {}
    for key, value in table.items():
        if key not in allowed:
            raise _misplaced(key, value, scope, allowed, header)
        if key in _NESTED:
            parsed[key] = _parse_nested(value, _NESTED[key], f"{header}{key}")
            continue
        try:
            parsed[key] = SETTINGS[key].parse(value)
        except UsageError as error:
            raise UsageError(f"{header}{key}: {error.cause}", error.remedy) from None
    return parsed


def _keys_of(scope: Scope) -> list[str]:
    own = "project" if scope == "project" else "model"
    keys = [key for key, setting in SETTINGS.items() if setting.scope in (own, "both")]
    if scope == "target":
        return [key for key in keys if key not in _NOT_FOR_A_TARGET]
    return [*keys, "for"] if scope == "variant" else [*keys, *_NESTED]


def _parse_nested(tables: object, scope: Scope, where: str) -> Json:
    if not isinstance(tables, dict) or not all(isinstance(x, dict) for x in tables.values()):
        example = "for.tflite" if scope == "target" else "variants.small"
        remedy = f'write, for example, {example}.precision = "int8"'
        raise UsageError(f"{where} must hold a table for each {scope}", remedy)
    for name in tables:
        try:
            setting_values.targets(name) if scope == "target" else setting_values.file_name(name)
        except UsageError as error:
            raise UsageError(f"{where}: {error.cause}", error.remedy) from None
    return {name: parse_table(table, scope, f"{where}.{name}.") for name, table in tables.items()}


def resolve(parsed: Json) -> ModelSettings:
    """Sort parsed settings into what the compiler, the manifest and discovery each need."""
    plain = {key: value for key, value in parsed.items() if key not in _NESTED}
    settings, by_target = _resolve_plain(plain), {}
    for target, table in sorted(parsed.get("for", {}).items()):
        own = _resolve_plain(plain | table)
        if differing := {
            key: SETTINGS[key].show(table[key])
            for key in sorted(table)
            if own.shown.get(key) != settings.shown.get(key)
            or (SETTINGS[key].files and table[key] != plain.get(key))
        }:
            by_target[target] = own._replace(differing=differing)
    return settings._replace(by_target=by_target)


def _resolve_plain(parsed: Json) -> ModelSettings:
    defaults = ReadOptions._field_defaults | ArtifactOptions._field_defaults
    fields, shown, files = dict(defaults), {}, {}
    for key, value in sorted(parsed.items()):
        setting, field = SETTINGS[key], key.replace("-", "_")
        if field in defaults and value != defaults[field]:
            fields[field] = value
            shown[key] = setting.show(value)
        elif key in _FOR_THE_ENGINE and value != ():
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
        parsed.get("max-size"),
        parsed.get("assets", ()),
    )


def _misplaced(key: str, value: object, scope: str, allowed: list[str], where: str) -> UsageError:
    if scope in ("target", "variant") and key in (*_NESTED, *_NOT_FOR_A_TARGET):
        remedy = "move it to the model's own table, or make a variant"
        return UsageError(f"{where}{key} can't be set per {scope}", remedy)
    if key in SETTINGS and scope != "project":
        return UsageError(f"{where}{key} can't be set per model", "move it to the top level")
    if key in SETTINGS:
        return UsageError(f"{where}{key} is set per model", 'move it to a models."NAME" table')
    known = [*allowed, "models", "exports"] if scope == "project" else allowed
    otherwise = f"the settings here are {listing(known, most=len(known))}"
    if isinstance(value, dict) and scope == "model":
        otherwise = "if the model's name has a dot, put the name in quotes"
    if key in TARGETS:
        otherwise = f"the settings for one target go in a table named for.{key}"
    if key == "tool":
        otherwise = "in poolbuild.toml, settings stand at the top level, with no [tool.poolbuild]"
    where = f"{where[:-1]}: " if where.endswith(".") else where
    return UsageError(f"{where}unknown setting {key!r}", did_you_mean(key, known, otherwise))
