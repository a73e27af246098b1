"""Finding the files that the `samples` setting names."""

from __future__ import annotations

import os

from poolbuild.project.model import Location
from poolbuild.project.names import to_path, to_text


def files_matching(pattern: str, root: str) -> list[Location]:
    """As in a shell: `*` stays within a folder and passes over hidden files, and `**` goes down."""
    # Imported here, so that a build without samples doesn't pay for them.
    import glob
    import unicodedata

    # The disk may store an accent composed or decomposed.
    spellings = {to_path(unicodedata.normalize(form, pattern)) for form in ("NFC", "NFD")}
    names = {name for each in spellings for name in glob.glob(each, root_dir=root, recursive=True)}
    # A name always matches itself, even with brackets in it.
    names |= {name for name in spellings if os.path.lexists(os.path.join(root, name))}
    paths = {os.path.normpath(os.path.join(root, name)) for name in names}
    return [
        Location(path, to_text(os.path.relpath(path, root)))
        for path in sorted(paths)
        if not os.path.isdir(path)
    ]
