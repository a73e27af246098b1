"""The parser of the setting `decoder`."""

from __future__ import annotations

from poolbuild.errors import UsageError
from poolbuild.jobs import Decoder, Json
from poolbuild.project.setting_values import choice, path, switch, unexpected

_PREFILL = 64
_SHORTEST, _LONGEST = 4, 1 << 17


def decoder(value: object) -> Decoder:
    if not isinstance(value, dict):
        raise unexpected(value, "a table such as { context = 2048, prefill = [64] }")
    for key in value:
        choice(key, Decoder._fields, "key")
    if "context" not in value:
        raise UsageError("it has no context", "give the most tokens, as in { context = 2048 }")
    context = _length(value["context"], _SHORTEST, _LONGEST, "a context")
    lengths = value.get("prefill", [min(_PREFILL, context // 2)])
    lengths = lengths if isinstance(lengths, list) else [lengths]
    prefill = {_length(each, 1, context - 1, "a prefill") for each in lengths}
    tokenizer = path(value["tokenizer"]) if "tokenizer" in value else None
    return Decoder(context, tuple(sorted(prefill)), tokenizer, switch(value.get("calibrate", True)))


def _length(value: object, low: int, high: int, noun: str) -> int:
    if type(value) is not int or not low <= value <= high:
        raise unexpected(value, f"{noun} of {low} to {high:,} tokens")
    return value


def show_decoder(setting: Decoder) -> Json:
    shown: Json = {"context": setting.context, "prefill": list(setting.prefill)}
    shown |= {} if setting.calibrate else {"calibrate": False}
    return shown | ({"tokenizer": setting.tokenizer} if setting.tokenizer else {})
