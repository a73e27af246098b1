"""File names as text that means the same on every machine.

Python spells a path by the locale, so under LC_ALL=C an `é` in it is two stray bytes. Model names,
labels and settings hold the UTF-8 reading of those bytes whatever the locale, and are turned back
into paths only to reach the disk.
"""

import os


def to_text(path: str) -> str:
    return path if path.isascii() else os.fsencode(path).decode(errors="surrogateescape")


def to_path(text: str) -> str:
    return text if text.isascii() else os.fsdecode(text.encode(errors="surrogateescape"))


def composed(name: str) -> str:
    """A Mac may store `é` as `e` and an accent, where people type it as one character."""
    if name.isascii():
        return name
    import unicodedata

    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Equal for names that are one file on a disk that ignores case."""
    return composed(name.casefold())
