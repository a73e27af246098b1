"""tokenizer.txt, in the form that holds a normaliser, a splitter, a model and a decoder.

MNN's older forms split every text by one fixed pattern. Its steps also do less than their names
say, so each of ours is made of those that give the same ids, or is refused.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir.chat import Chat
from poolbuild.jobs import Json

_HEADER = "430 4"
# The codes of normalisers, of splitters, of models and of decoders.
_PREPEND, _REPLACE, _NORMALISERS = 2, 3, 4
_BYTE_LEVEL, _METASPACE, _SPLIT, _SPLITTERS = 1, 3, 4, 6
_BPE = 0
_FROM_BYTE_LEVEL, _FROM_BYTE_TOKENS, _FROM_REPLACED, _DECODERS = 0, 1, 5, 7
_BEHAVIOURS = {"Isolated": 0, "Removed": 1}

# The patterns that MNN matches as they are meant. It takes any letter beyond ASCII for any other,
# never comes back into a group, and passes over a branch that it can't parse.
_ESCAPE = r"\\(?:[pP]\{[LNMPS]\}|[sSrntfv]|[ -/:-@\[-`{-~])"
_CLASS = rf"\[(?!.*?&&)(?:{_ESCAPE}|[\t\n\r -Z^-~])+\]"
_ATOM = rf"(?:{_ESCAPE}|{_CLASS}|(?![$()*+?\[\\\]^{{|}}])[\t\n\r -~])"
_BRANCH = rf"(?:{_ATOM}(?:[?*+]|\{{\d+(?:,\d*)?\}})?|\(\?!{_ATOM}\))+"
_WORDS = r"\((?:\?i?:)?['a-z]+(?:\|['a-z]+)*\)"
_PATTERN = re.compile(rf"(?:{_WORDS}|{_BRANCH})(?:\|(?:{_WORDS}|{_BRANCH}))*")


def tokenizer_file(chat: Chat) -> bytes:
    try:
        normalisers = _steps(chat.tokenizer.get("normalizer"), "normalizers")
        splitters = _steps(chat.tokenizer.get("pre_tokenizer"), "pretokenizers")
        is_byte_level = any(step["type"] == "ByteLevel" for step in splitters)
        body = [
            _sequence(_NORMALISERS, [_normaliser(step) for step in normalisers]),
            _sequence(_SPLITTERS, [x for step in splitters for x in _splitters(step, normalisers)]),
            *_model(chat, is_byte_level=is_byte_level),
            _decoder(is_byte_level=is_byte_level),
            *_added_tokens(chat.tokenizer.get("added_tokens") or [], bool(normalisers)),
            # No template, no end and no flags. Only a start from here is known when the engine
            # tries the template out, to see what form of message it takes.
            bytes(7) + _record(chat.named_tokens.get("bos_token", "")),
        ]
    except UnsupportedError as error:
        raise error.at(file=chat.label) from None
    except (AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
        cause, remedy = f"the tokenizer is malformed, at {error}", "download or save it again"
        raise ModelError(cause, remedy, file=chat.label) from None
    counts = f"0 {len(chat.stop_tokens)} {len(chat.start_tokens)}"
    ids = " ".join(map(str, (*chat.stop_tokens, *chat.start_tokens)))
    return b"".join([f"{_HEADER}\n{counts}\n{ids}\n".encode(), *body])


def _steps(step: Any, key: str) -> list[Json]:
    if step is None:
        return []
    return [x for each in step[key] for x in _steps(each, key)] if key in step else [step]


def _normaliser(step: Json) -> bytes:
    if step["type"] == "Prepend":
        return _record(_PREPEND, step["prepend"])
    if step["type"] == "Replace" and "String" in step["pattern"]:
        return _record(_REPLACE, step["pattern"]["String"], step["content"])
    remedy = "remove it from a copy of this file and have the app normalise its text"
    raise _lacked(f"the normalizer {step['type']}", remedy)


def _splitters(step: Json, normalisers: Sequence[Json]) -> Iterator[bytes]:
    kind = step["type"]
    if kind == "ByteLevel":
        if step.get("add_prefix_space", True):
            yield _record(_METASPACE, " ", True)
        yield _record(_BYTE_LEVEL, step.get("use_regex", True))
    elif kind == "Digits":
        # MNN's own step knows only 0 to 9.
        pattern = r"\p{N}" if step["individual_digits"] else r"\p{N}+"
        yield _record(_SPLIT, pattern, False, _BEHAVIOURS["Isolated"])
    elif kind == "Metaspace":
        scheme = step.get("prepend_scheme", "always" if step.get("add_prefix_space") else "never")
        if scheme == "first" or step.get("split", True):
            raise _lacked("a Metaspace that splits, or that prepends to the first word alone")
        yield _record(_METASPACE, step["replacement"], scheme == "always")
    elif kind == "Split":
        if not _is_replaced(step, normalisers):
            yield _split(step)
    else:
        raise _lacked(f"the pre_tokenizer {kind}")


def _is_replaced(split: Json, normalisers: Sequence[Json]) -> bool:
    """Whether it splits at spaces, of which none is left."""
    last, space = normalisers[-1] if normalisers else {}, {"String": " "}
    is_at_spaces = split["pattern"] == space and not split["invert"]
    return is_at_spaces and last.get("pattern") == space and " " not in last["content"]


def _split(step: Json) -> bytes:
    pattern = step["pattern"].get("Regex") or re.sub(
        r"([^\w\s])", r"\\\1", step["pattern"]["String"]
    )
    if not _PATTERN.fullmatch(pattern):
        raise _lacked(f"the pattern {pattern!r}")
    if step["behavior"] not in _BEHAVIOURS:
        raise _lacked(f"a Split with the behavior {step['behavior']}")
    return _record(_SPLIT, pattern, step["invert"], _BEHAVIOURS[step["behavior"]])


def _model(chat: Chat, *, is_byte_level: bool) -> Iterator[bytes]:
    model = chat.tokenizer["model"]
    # Early files leave the type out.
    if (kind := model.get("type", "BPE" if "merges" in model else "not BPE")) != "BPE":
        raise _lacked(f"a model that is {kind}")
    for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"):
        if model.get(key):
            raise _lacked(key, "remove it from a copy of this file if other ids will do")
    ids = model["vocab"]
    byte_tokens = sum(f"<0x{byte:02X}>" in ids for byte in range(256))
    # For a character that it doesn't know, MNN takes such byte tokens as there are.
    spells_all = bool(model.get("byte_fallback")) and byte_tokens == 256
    spells_all |= is_byte_level and all(x in ids for x in _byte_characters())
    if not spells_all and (model.get("unk_token") or byte_tokens):
        raise _lacked("a token for unknown characters")
    pairs = (x.split(" ") if isinstance(x, str) else x for x in model["merges"])
    merges = {(ids[first], ids[second]): rank for rank, (first, second) in enumerate(pairs)}
    # It needs an entry for every id, in the order of their bytes.
    entries = sorted((chat.pieces.get(at, "").encode(), at) for at in range(max(chat.pieces) + 1))
    yield struct.pack("<BI??I", _BPE, len(entries), False, False, len(merges))
    yield from (struct.pack(f"<H{len(text)}sI", len(text), text, at) for text, at in entries)
    yield from (struct.pack("<3I", *pair, rank) for pair, rank in sorted(merges.items()))


def _byte_characters() -> list[str]:
    """Printable bytes stand for themselves, and the others for the characters from 256 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    return [chr(x) for x in (*printable, *range(256, 512 - len(printable)))]


def _decoder(*, is_byte_level: bool) -> bytes:
    """The engine decodes token by token, and then asks only whether this is of the first kind."""
    if is_byte_level:
        return _record(_FROM_BYTE_LEVEL)
    return _sequence(_DECODERS, [_record(_FROM_REPLACED, "▁", " "), _record(_FROM_BYTE_TOKENS)])


def _added_tokens(tokens: Sequence[Json], has_normaliser: bool) -> Iterator[bytes]:
    yield struct.pack("<I", len(tokens))
    for token in tokens:
        for key in ("single_word", "normalized") if has_normaliser else ("single_word",):
            if token.get(key):
                raise _lacked(f"{token['content']!r} as {key}")
        flags = (bool(token.get(key)) for key in ("special", "lstrip", "rstrip"))
        yield struct.pack("<I", token["id"]) + _record(*flags, token["content"])


def _record(*fields: int | str) -> bytes:
    """A number takes a byte, and a text comes after its length."""
    encoded = (x.encode() if isinstance(x, str) else x for x in fields)
    return b"".join(
        struct.pack("<H", len(x)) + x if isinstance(x, bytes) else bytes([x]) for x in encoded
    )


def _sequence(code: int, steps: Sequence[bytes]) -> bytes:
    return struct.pack("<BI", code, len(steps)) + b"".join(steps)


def _lacked(what: str, remedy: str = "") -> UnsupportedError:
    remedy = ", or ".join(filter(None, ["choose litertlm, which takes any tokenizer", remedy]))
    return UnsupportedError(f"the tokenizer of MNN's LLM engine can't have {what}", remedy)
