"""Giving a decoder's inputs their sizes, which follow from the setting `decoder` alone."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from poolbuild.ir.decoder_inputs import DecoderInputs, not_understood
from poolbuild.ir.sizes import Size, Symbol, size_of
from poolbuild.jobs import Decoder
from poolbuild.readers.input_sizer import Declared

_Axes: TypeAlias = list[Size | str | None]

# What an input or an axis is called if it has the encoder's length.
_OF_THE_ENCODER = re.compile("encoder|cross", re.IGNORECASE)


def with_decoder_axes(
    declared: Mapping[str, Declared], dtypes: Mapping[str, str], decoder: Decoder
) -> tuple[dict[str, Declared], DecoderInputs]:
    own = {
        name: list(axes)
        for name, axes in declared.items()
        if axes and not any(_OF_THE_ENCODER.search(str(x)) for x in (name, *axes))
    }
    integers = [name for name in own if "int" in dtypes.get(name, "") and len(own[name]) <= 2]
    masks = tuple(name for name in own if "mask" in name.lower() and len(own[name]) == 2)
    positions = tuple(name for name in integers if "pos" in name.lower())
    tokens = next((x for x in integers if x not in masks + positions and len(own[x]) == 2), None)
    if tokens is None:
        raise not_understood("it has no input of token ids, as [batch, length]")
    batch, length = own[tokens]
    is_one_by_one = length == 1
    if isinstance(length, int) and not is_one_by_one:
        raise not_understood(f"{tokens!r} has the fixed length {length}")

    def with_one_batch(axes: Sequence[Size | str | None]) -> _Axes:
        return [
            1 if not isinstance(x, int) and (at == 0 or (batch and x == batch)) else x
            for at, x in enumerate(axes)
        ]

    sized: dict[str, Declared] = {
        name: axes and with_one_batch(axes) for name, axes in declared.items()
    }
    open_axes = {name: _open(with_one_batch(axes)) for name, axes in own.items() if len(axes) > 2}
    caches = {name: axes[0] for name, axes in open_axes.items() if len(axes) == 1}
    if not caches:
        raise not_understood("it has no input that holds earlier keys, with one open length")
    most_new = 1 if is_one_by_one else max(decoder.prefill, default=1)
    # A source that takes many tokens is read so even if none is to be prefilled, to see its mask.
    new = None if is_one_by_one else Symbol("new tokens", 1, max(most_new, 2))
    past = Symbol("earlier tokens", 1, decoder.context - (new.high if new else 1))
    added = size_of(new) if new else 1
    for name, axis in caches.items():
        sized[name] = [size_of(past) if at == axis else x for at, x in enumerate(sized[name] or ())]
    sized |= {name: [1, added][-len(own[name]) :] for name in (tokens, *positions)}
    sized |= {name: [1, size_of(past) + added] for name in masks}
    return sized, DecoderInputs(tokens, masks, positions, tuple(caches), past, new)


def _open(axes: _Axes) -> list[int]:
    return [at for at, size in enumerate(axes) if not isinstance(size, int)]
