"""Parsers for the settings that fit an artifact to an app."""

from __future__ import annotations

import math
import re
from typing import Any

from poolbuild import file_roles
from poolbuild.errors import UsageError
from poolbuild.jobs import ImageInput, Json
from poolbuild.project.setting_values import choice, path, text, unexpected

ImageInputs = tuple[tuple[str, ImageInput], ...]

_COLORS = {"RGB": "RGB", "BGR": "BGR"} | dict.fromkeys(("GRAY", "GREY", "GRAYSCALE", "G"), "GRAY")
_METADATA_KEYS = ("author", "license", "licence", "description", "version")
_IOS_VERSIONS = ("iOS13", "iOS14", "iOS15", "iOS16", "iOS17", "iOS18", "iOS26")


def _table(value: object, example: str) -> Json:
    if not isinstance(value, dict):
        raise unexpected(value, f"a table such as {example}")
    return dict(sorted(value.items()))


def image_inputs(value: object) -> ImageInputs:
    table = _table(value, '{ data = { color = "BGR", mean = [104, 117, 123] } }')
    return tuple((text(name), _image(image)) for name, image in table.items())


def _image(value: object) -> ImageInput:
    table = _table(value, '{ color = "RGB", mean = 127.5, std = 127.5 }')
    for key in table:
        choice(key, ImageInput._fields, "key")
    color = _COLORS[choice(text(table.get("color", "RGB")).upper(), _COLORS, "color")]
    mean, std = table.get("mean", 0), _per_channel(table.get("std", 1), color)
    if 0 in std:
        raise UsageError("a std is 0", "the model takes (pixel - mean) / std")
    dtype = choice(table["dtype"], ("uint8", "float32"), "dtype") if "dtype" in table else None
    mean = path(mean) if isinstance(mean, str) else _per_channel(mean, color)
    return ImageInput(color, mean, std, dtype)


def _per_channel(value: object, color: str) -> tuple[float, ...]:
    numbers: list[Any] = value if isinstance(value, list) else [value]
    channels = 1 if color == "GRAY" else 3
    if len(numbers) not in (1, channels) or not all(
        type(number) in (int, float) and math.isfinite(number) for number in numbers
    ):
        raise unexpected(value, f"one number, or one for each of {color}'s {channels} channels")
    return tuple(map(float, numbers))


def show_image_inputs(images: ImageInputs) -> Json:
    return {
        name: {
            "color": color,
            "mean": mean if isinstance(mean, str) else list(mean),
            "std": list(std),
            **({"dtype": dtype} if dtype else {}),
        }
        for name, (color, mean, std, dtype) in images
    }


def mean_files(images: ImageInputs) -> dict[str, str]:
    return {
        file_roles.named(file_roles.MEAN, name): image.mean
        for name, image in images
        if isinstance(image.mean, str)
    }


def renames(value: object) -> tuple[tuple[str, str], ...]:
    return tuple((old, text(new)) for old, new in _table(value, '{ data = "image" }').items())


def state(value: object) -> tuple[tuple[str, str], ...]:
    table = _table(value, '{ "past_*" = "present_*" }')
    for taken, given in table.items():
        if isinstance(given, dict):
            raise unexpected(given, "an output's name; put an input's name with a dot in quotes")
        if text(taken).count("*") != text(given).count("*"):
            raise UsageError(
                f"{taken!r} and {given!r} don't have as many * as each other",
                "a * stands for the same text in the input's name and in the output's",
            )
    return tuple(table.items())


def metadata(value: object) -> tuple[tuple[str, str], ...]:
    table = _table(value, '{ author = "Example Ltd", version = "1.2" }')
    known = {choice(key, _METADATA_KEYS, "key").replace("licence", "license"): key for key in table}
    return tuple(sorted((key, text(table[written])) for key, written in known.items()))


def deployment_target(value: object) -> str:
    written = re.fullmatch(r"(?i:ios)?\s*(\d+)(?:\.0)?", str(value))
    return choice(f"iOS{written[1]}" if written else value, _IOS_VERSIONS, "deployment target")
