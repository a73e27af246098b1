"""What each input of a language model's decoder is for."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.errors import ModelError
from poolbuild.ir.sizes import Binding, Symbol

# The input of a merged decoder that tells the later calls from the first.
USES_CACHE = "use_cache_branch"


class DecoderInputs(NamedTuple):
    """By their names in the source. Any other, such as an encoder's result, stays as it is."""

    tokens: str
    # Those that hold a 1 for each token so far, and those that number the new tokens.
    masks: tuple[str, ...]
    positions: tuple[str, ...]
    caches: tuple[str, ...]
    # How many tokens the caches hold, and how many are new. None if that is always one.
    past: Symbol
    new: Symbol | None
    # In a merged decoder, the inputs that take an encoder's keys and the outputs that give them.
    encoded: tuple[tuple[str, str], ...] = ()

    @property
    def names(self) -> set[str]:
        return {self.tokens, *self.masks, *self.positions, *self.caches}

    @property
    def most_new(self) -> int:
        return self.new.high if self.new else 1

    @property
    def context(self) -> int:
        return self.past.high + self.most_new

    def at(self, past: int, new: int) -> Binding:
        return {self.past: past} | ({self.new: new} if self.new else {})


def not_understood(cause: str, layer: str | None = None) -> ModelError:
    remedy = "export it with a plain cache of keys and values, or build it without decoder"
    return ModelError(f"decoder can't take this model: {cause}", remedy, layer=layer)
