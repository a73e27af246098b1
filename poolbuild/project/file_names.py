"""File names as text that means the same on every machine.

Python spells a path by the locale, so under LC_ALL=C an `é` in it is two stray bytes. Model names,
labels and settings hold the UTF-8 reading of those bytes whatever the locale, and are turned back
into paths only to reach the disk.
"""

import os


def to_text(path: str) -> str:
    try:
        return path if path.isascii() else os.fsencode(path).decode(errors="surrogateescape")
    except UnicodeEncodeError:
        # The locale can't have spelt it so. It came from a program, as text.
        return path


def to_path(text: str) -> str:
    return text if text.isascii() else os.fsdecode(text.encode(errors="surrogateescape"))


def composed(name: str) -> str:
    """A Mac may store `é` as `e` and an accent, where people type it as one character."""
    if name.isascii():
        return name
    import unicodedata

    return unicodedata.normalize("NFC", name)


def as_stored(path: str) -> str:
    """An absolute path from the settings, with its accents composed as the disk has them."""
    if path.isascii() or os.path.lexists(path):
        return path
    import unicodedata

    folder, name = os.path.split(path)
    folder = as_stored(folder)
    forms = (to_path(unicodedata.normalize(form, to_text(name))) for form in ("NFC", "NFD"))
    paths = [os.path.join(folder, each) for each in (name, *forms)]
    return next(filter(os.path.lexists, paths), paths[0])


def path_of(root: str, written: str) -> str:
    """Where a path from the settings leads, spelt as the disk has it."""
    return as_stored(os.path.normpath(os.path.join(root, to_path(written))))


def folded(name: str) -> str:
    """Equal for names that are one file on a disk that ignores case."""
    return composed(name.casefold())
