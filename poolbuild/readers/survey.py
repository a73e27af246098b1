"""What discovery must know about a file before a reader runs. Imports nothing heavy.

A file is passed over only when it is plainly something else. One that may be a damaged model
counts as a model, so that its reader reports the damage.
"""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from pathlib import Path

from poolbuild.sources import FORMAT_BY_EXTENSION, SOURCES, Identity, SourceFormat


def identify(path: Path) -> Identity:
    """Tell what a file with a graph's extension holds."""
    extension = path.suffix.lower()
    expected = FORMAT_BY_EXTENSION[extension]
    identity = Identity(expected)
    if module := SOURCES[expected].identifier:
        with suppress(OSError), open(path, "rb") as stream:
            identity = import_module(module).identify(stream, extension)
    return identity


def _format_of(graph_path: Path) -> SourceFormat:
    return SOURCES[FORMAT_BY_EXTENSION[graph_path.suffix.lower()]]


def external_locations(graph_path: Path) -> list[str]:
    """The further files that a graph names, such as ONNX's external data, from its folder."""
    module = _format_of(graph_path).external_files
    return sorted(set(import_module(module).locations(graph_path))) if module else []


def damage(graph_path: Path) -> str | None:
    """What is there in place of a whole model, in words that follow "wrote"."""
    module = _format_of(graph_path).wholeness
    found: str | None = import_module(module).damage(graph_path) if module else None
    return found


def pointer_in(path: Path) -> tuple[str, str] | None:
    """If a file of any kind only stands for its content: what it is, and how to fetch that."""
    from poolbuild.readers.placeholders import HEAD_BYTES, pointer

    with open(path, "rb") as stream:
        return pointer(stream.read(HEAD_BYTES))


def weights_are(question: str, graph_path: Path) -> bool:
    """`question` is "is_quantized" or "has_halves"."""
    module = _format_of(graph_path).weight_marks
    return bool(module and getattr(import_module(module), question)(graph_path))
