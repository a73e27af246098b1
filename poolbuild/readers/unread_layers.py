"""The layers of a source that couldn't be read, and the one error that lists them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from poolbuild import file_roles
from poolbuild.errors import ModelError, UnsupportedError, listing
from poolbuild.ir.nodes import Layer
from poolbuild.jobs import Source
from poolbuild.readers.remedies import outputs_setting

# So that a refusal fits a screen.
_MOST_NAMES, _MOST_REMEDIES, _MOST_OUTPUTS = 3, 4, 16


class Unread(NamedTuple):
    """A layer, and its error unless we lack its type altogether."""

    layer: Layer
    error: ModelError | None


class Misfit(NamedTuple):
    """The first layer whose inputs don't suit it."""

    layers_before: int
    # The fixed sizes of all its inputs.
    sizes: list[int]


def lines_of(unread: Sequence[Unread], most_names: int = 50) -> list[str]:
    """One for each cause."""
    by_cause: dict[str, list[str]] = {}
    for layer, error in unread:
        cause = f"{layer.type} ({error.cause})" if error else layer.type
        by_cause.setdefault(cause, []).append(layer.name)
    return [
        f"{cause}: layer{'s' * (len(names) > 1)} {listing(names, most_names)}"
        for cause, names in by_cause.items()
    ]


def refusal_of(unread: Sequence[Unread], source: Source, cut: Sequence[str] = ()) -> ModelError:
    """`cut` has the tensors up to which the model can be built."""
    remedies = list(dict.fromkeys(e.remedy for _, e in unread if e and e.remedy))
    del remedies[_MOST_REMEDIES:]
    if 0 < len(cut) <= _MOST_OUTPUTS:
        remedies.append(f"to build the part before, {outputs_setting(source, cut)}")
    (layer, error), file = unread[0], source.files[file_roles.GRAPH].label
    remedy = "\n".join(remedies) or "replace those layers in the source model"
    if error and len(unread) == 1:
        cause, line = f"{layer.type}: {error.cause}", error.line or layer.line
        return UnsupportedError(cause, remedy, file=file, line=line, layer=layer.name)
    lines = ["the model has layers that poolbuild can't convert:", *lines_of(unread, _MOST_NAMES)]
    return UnsupportedError("\n  ".join(lines), remedy, file=file)
