"""Reading a tokenizer.json, and the hub's usual files beside it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from poolbuild import file_roles
from poolbuild.encoding.text import SAVE_AS_UTF8, is_decoded
from poolbuild.errors import ModelError
from poolbuild.ir.chat import Chat, Sampling
from poolbuild.jobs import Json, SourceFile
from poolbuild.readers.source_files import FETCH_AGAIN, damaged, read_text

_VERSION = "1.0"
_NAMED_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")
# What the transformers library takes where generation_config.json asks for sampling and no more.
_USUAL_SAMPLING = Sampling(temperature=1.0, top_k=50, top_p=1.0)
_GIVE_A_TOKENIZER = "give the model's tokenizer.json, as the tokenizers library saves it"


class _Config(NamedTuple):
    """One file of settings. It is empty if the file is missing."""

    values: Json
    label: str

    def wrong(self, key: str, wanted: str) -> ModelError:
        cause = f"{key} is {json.dumps(self.values[key])[:80]}, and should be {wanted}"
        return ModelError(cause, f"correct it, or {FETCH_AGAIN}", file=self.label)


def read_chat(files: Mapping[str, SourceFile], words: int) -> Chat:
    """`words` is how many tokens the model scores."""

    def beside(name: str) -> SourceFile | None:
        return files.get(file_roles.named(file_roles.TOKENIZER, name))

    file = files[file_roles.TOKENIZER]
    tokenizer = _config(file).values
    if (version := tokenizer.get("version", _VERSION)) != _VERSION:
        cause = f"its format has the version {version!r}, and chat runtimes read {_VERSION!r}"
        remedy = "take the hub's own file, or save it with tokenizers before 1.0"
        raise ModelError(cause, remedy, file=file.label)
    pieces = _pieces(tokenizer, file, words)
    own, special, generation, model, templates = (
        _config(beside(name)) for name in file_roles.TOKENIZER_CONFIGS
    )
    named = _named_tokens(special) | _named_tokens(own)
    jinja = beside(file_roles.CHAT_TEMPLATE)
    template = _text(jinja) if jinja else _template(own) or _template(templates)
    stops = _stop_tokens(generation, words) or _stop_tokens(model, words)
    stops += [at for at, piece in pieces.items() if piece == named.get("eos_token")]
    starts = () if template else _start_tokens(tokenizer, file, words)
    stop_tokens = tuple(x for x in dict.fromkeys(stops) if x < words)
    sampling = _sampling(generation, words)
    return Chat(tokenizer, file.label, pieces, starts, stop_tokens, template, named, sampling)


def _text(file: SourceFile) -> str:
    if not is_decoded(text := read_text(file)):
        raise ModelError("the file holds bytes that are not UTF-8", SAVE_AS_UTF8, file=file.label)
    return text


def _config(file: SourceFile | None) -> _Config:
    if file is None:
        return _Config({}, "")
    if file.label.endswith(".model"):
        raise ModelError("this is a SentencePiece model", _GIVE_A_TOKENIZER, file=file.label)
    try:
        values = json.loads(_text(file))
        # An escape may stand for half a character, which no runtime would take.
        json.dumps(values, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise damaged(file, "JSON", error) from None
    if not isinstance(values, dict):
        raise damaged(file, "a table of settings", "it has no braces around it")
    return _Config(values, file.label)


def _pieces(tokenizer: Json, file: SourceFile, words: int) -> dict[int, str]:
    try:
        vocabulary = tokenizer["model"]["vocab"]
        # A unigram model lists its pieces with their scores.
        is_listed = isinstance(vocabulary, list)
        pieces = (
            {at: piece for at, (piece, _) in enumerate(vocabulary)}
            if is_listed
            else {at: piece for piece, at in vocabulary.items()}
        )
        added = {token["id"]: token["content"] for token in tokenizer.get("added_tokens") or ()}
        is_sound = bool(pieces) and all(
            type(at) is int and 0 <= at < 1 << 24 and isinstance(piece, str)
            for at, piece in (pieces | added).items()
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise ModelError("it holds no tokenizer's vocabulary", _GIVE_A_TOKENIZER, file=file.label)
    # An added token may be beyond them, as the one for a picture is in a model of text alone.
    if max(pieces) >= words:
        cause = f"it has {max(pieces) + 1:,} tokens, and the model scores only {words:,}"
        raise ModelError(
            cause, "give the tokenizer that this model was trained with", file=file.label
        )
    return pieces | added


def _named_tokens(config: _Config) -> dict[str, str]:
    named = {}
    for key in _NAMED_TOKENS:
        if (value := config.values.get(key)) is not None:
            text = value.get("content") if isinstance(value, dict) else value
            if not isinstance(text, str):
                raise config.wrong(key, "a token's text")
            named[key] = text
    return named


def _template(config: _Config) -> str | None:
    found = config.values.get("chat_template")
    if isinstance(found, list):
        defaults = (x for x in found if isinstance(x, dict) and x.get("name") == "default")
        found = next(defaults, {}).get("template", found)
    if found is not None and not isinstance(found, str):
        raise config.wrong("chat_template", "a template, or a list with one named 'default'")
    return found or None


def _stop_tokens(config: _Config, words: int) -> list[int]:
    found = config.values.get("eos_token_id")
    ids = found if isinstance(found, list) else [] if found is None else [found]
    if not all(type(x) is int and 0 <= x < words for x in ids):
        raise config.wrong("eos_token_id", f"one or more of the model's {words:,} ids")
    return list(ids)


def _start_tokens(tokenizer: Json, file: SourceFile, words: int) -> tuple[int, ...]:
    with suppress(AttributeError, LookupError, OverflowError, TypeError, ValueError):
        ids = tuple(_put_before_a_text(tokenizer.get("post_processor")))
        if all(0 <= x < words for x in ids):
            return ids
    raise ModelError("its post_processor is malformed", FETCH_AGAIN, file=file.label)


def _put_before_a_text(processor: Any) -> Iterator[int]:
    """The tokens that it puts after one would end a text that is yet to go on."""
    kind = processor and processor["type"]
    if kind == "Sequence":
        for step in reversed(processor["processors"]):
            yield from _put_before_a_text(step)
    elif kind in ("BertProcessing", "RobertaProcessing"):
        yield int(processor["cls"][1])
    elif kind == "TemplateProcessing":
        for part in processor["single"]:
            if "SpecialToken" not in part:
                return
            yield from map(int, processor["special_tokens"][part["SpecialToken"]["id"]]["ids"])


def _sampling(config: _Config, words: int) -> Sampling | None:
    if not config.values.get("do_sample"):
        return None
    given = {key: x for key in Sampling._fields if (x := config.values.get(key)) is not None}
    for key, value in given.items():
        if type(value) not in (int, float) or not 0 <= value < 1e9:
            raise config.wrong(key, "a number from 0 up")
    temperature, top_k, top_p = _USUAL_SAMPLING._replace(**given)
    return Sampling(temperature, min(int(top_k) or words, words), top_p) if temperature else None
