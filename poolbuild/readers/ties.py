"""Flexible axes that the settings leave independent, and that the model needs to be equal.

With `input-shapes = { ids = [1, "2..32"], mask = [1, "2..32"] }`, nothing says whether the two
lengths are one size, unless the source names them. They start as two. If a layer then works only
where they are equal, they are tied, and the model is read again.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from poolbuild.ir.sizes import SizesDifferError, Symbol, size_of, substituted, symbols_in
from poolbuild.jobs import SizeRange
from poolbuild.readers.remedies import toml_key

# Longer lists of candidates than this come from no real model, and have too many orders to try.
_MOST_TIED_AT_ONCE = 4


def _symbols_to_equate(error: SizesDifferError) -> dict[Symbol, Symbol]:
    """Which symbols to replace with which others, for two of the error's sizes to agree."""
    for first, second in error.pairs:
        for kept, other in ((first, second), (second, first)):
            candidates = symbols_in([kept])
            replaced = [symbol for symbol in symbols_in([other]) if symbol not in candidates]
            if not replaced or max(len(candidates), len(replaced)) > _MOST_TIED_AT_ONCE:
                continue
            for chosen in itertools.product(candidates, repeat=len(replaced)):
                tie = dict(zip(replaced, chosen, strict=True))
                if substituted(other, {old: size_of(new) for old, new in tie.items()}) == kept:
                    return tie
    return {}


def needed_ties(
    error: SizesDifferError, ranges: Mapping[Symbol, SizeRange], notes: list[str]
) -> dict[Symbol, Symbol]:
    """Only equal `ranges` of input-shapes are tied. Raises the error if that doesn't mend it."""
    ties = _symbols_to_equate(error)
    if ties and all(old in ranges and ranges[old] == ranges.get(new) for old, new in ties.items()):
        notes += [
            f"layer {error.layer!r} needs {old!r} and {new!r} to be equal, so the artifact "
            "must be given one size for both"
            for old, new in ties.items()
        ]
        return ties
    if ties:
        old, new = next(iter(ties.items()))
        is_named = old not in ranges and new not in ranges and not old.is_choice
        error.remedy = f"it needs {old!r} and {new!r} to be equal: " + (
            f'in sizes, write {toml_key(old.name)} = "{new.name}"'
            if is_named
            else "give both the same sizes"
        )
    raise error
