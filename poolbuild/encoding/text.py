"""Text as editors save it."""

import io
import json
import re
from itertools import filterfalse

SAVE_AS_UTF8 = "save the file as UTF-8"
# How decoded text holds each byte that wasn't valid in the file's encoding.
_UNDECODED = re.compile("[\ud800-\udfff]")


def decode_text(data: bytes, errors: str = "surrogateescape") -> str:
    """UTF-8, or the Unicode encoding that the file's mark names, with plain newlines.

    Stray bytes are kept, as they do no harm in a comment. Check the parts that matter with
    `is_decoded`. Damaged UTF-16 can't be kept so, and raises UnicodeDecodeError.
    """
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def is_decoded(text: str) -> bool:
    return text.isascii() or not _UNDECODED.search(text)


def describe_undecoded(part: str) -> str:
    """The cause of an error about a part of a file that fails `is_decoded`."""
    return f"{_UNDECODED.sub('?', part)[:80]!r} holds bytes that are not UTF-8, shown here as ?"


def line_holding(part: str, text: str) -> int | None:
    """The number of the line that an undecoded string was parsed from."""
    # Escapes may spell the rest of the string otherwise, so only the bad word is looked for.
    word = next(filterfalse(is_decoded, re.findall("[\\w\ud800-\udfff]+", part)))
    found = [(number, line) for number, line in enumerate(text.split("\n"), 1) if word in line]
    # A comment may well repeat it.
    found.sort(key=lambda numbered: word not in numbered[1].partition("#")[0])
    return found[0][0] if found else None
