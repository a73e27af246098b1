"""What a chat runtime needs to know of a language model besides its graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from poolbuild.jobs import Json


class Sampling(NamedTuple):
    """How the next token is drawn, where it isn't simply the likeliest."""

    temperature: float
    top_k: int
    top_p: float


class Chat(NamedTuple):
    """A tokenizer, and the conventions of the texts that the model was trained on."""

    # What tokenizer.json holds, and how errors name that file.
    tokenizer: Json
    label: str
    # By id, with the added tokens.
    pieces: Mapping[int, str]
    # What goes before every text. A template puts that there itself, so then there is none.
    start_tokens: tuple[int, ...]
    stop_tokens: tuple[int, ...]
    # In Jinja, and the names that it may use for special tokens, such as `bos_token`.
    template: str | None
    named_tokens: Mapping[str, str]
    sampling: Sampling | None
