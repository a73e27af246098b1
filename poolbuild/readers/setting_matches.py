"""Matches the settings that point into a model, such as labels, with what it holds.

The compiler does this for the targets that use them. The engine does it for the others, whose keys
leave those settings out. So this module imports nothing heavy.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from importlib import import_module

from poolbuild.encoding.text import SAVE_AS_UTF8, describe_undecoded, is_decoded
from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.jobs import ArtifactOptions, SourceFile
from poolbuild.readers.source_files import read_text
from poolbuild.sources import FORMAT_BY_EXTENSION, SOURCES

_ONE_PER_LINE = "give one label per line, in the order of the classes"


def read_labels(file: SourceFile) -> tuple[str, ...]:
    """From a text file, or from a model that holds them."""
    source_format = FORMAT_BY_EXTENSION.get(file.path.suffix.lower())
    packed = source_format and SOURCES[source_format].packed_labels
    text = import_module(packed).labels_text(file) if packed else read_text(file)
    labels = tuple(line.strip() for line in text.rstrip().split("\n"))
    for number, label in enumerate(labels, 1):
        if not label:
            raise ModelError("the line is blank", _ONE_PER_LINE, file=file.label, line=number)
        if not is_decoded(label):
            raise ModelError(describe_undecoded(label), SAVE_AS_UTF8, file=file.label, line=number)
    return labels


def labelled_output(file: SourceFile, labels: int, classes: Mapping[str, int | None]) -> str:
    """The one output that scores this many classes. `classes` has None for one that scores none."""
    fitting = [name for name, count in classes.items() if count == labels]
    if not fitting:
        sizes = " and ".join(
            f"output {name!r} has {count} classes"
            if count
            else f"output {name!r} isn't a fixed number of float scores"
            for name, count in classes.items()
        )
        raise ModelError(f"there are {labels} labels, and {sizes}", _ONE_PER_LINE, file=file.label)
    if len(fitting) > 1:
        raise ModelError(
            f"the {labels} labels fit the outputs {listing(fitting)}",
            "keep just one of them with the outputs setting",
            file=file.label,
        )
    return fitting[0]


def class_count(shape: Collection[object], dtype: str, has_scale: bool) -> int | None:
    """How many classes an output could score: its elements, less the batch axis."""
    count = 1
    for size in list(shape)[len(shape) > 1 :]:
        if not isinstance(size, int):
            return None
        count *= size
    return count if "float" in dtype or has_scale else None


def check_layer_patterns(options: ArtifactOptions, names: Collection[str]) -> None:
    for setting, pattern, _ in _layer_patterns(options):
        if not _matching(pattern, names):
            examples = f"give a layer's name, such as {listing(sorted(names), most=4)}"
            remedy = did_you_mean(pattern, names, examples)
            raise ModelError(f"{setting} names {pattern!r}, which is no layer", remedy)


def precisions_by_layer(options: ArtifactOptions, names: Collection[str]) -> dict[str, str]:
    """For each of these layers that the settings give a precision of its own."""
    patterns = _layer_patterns(options)
    return {name: own for _, pattern, own in patterns for name in _matching(pattern, names)}


def _layer_patterns(options: ArtifactOptions) -> list[tuple[str, str, str]]:
    """Each setting, glob and precision. Later ones win."""
    return [
        *(("layer-precision", pattern, own) for pattern, own in options.layer_precision),
        *(("keep-fp32", pattern, "fp32") for pattern in options.keep_fp32),
    ]


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    return [name for name in names if name == pattern or fnmatchcase(name, pattern)]
