"""Dependency files, in the subset of Make's syntax that Ninja and Xcode read too."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence

from poolbuild.engine.whole_files import write_whole
from poolbuild.errors import UsageError
from poolbuild.project.file_names import to_path

# No spelling of these means the same to Make and to Ninja. Make would read an assignment, a
# recipe, a wildcard, a home folder, an archive's member or one of its special targets. Ninja would
# end the name there.
_UNWRITABLE = re.compile(r"""[\x00-\x1f\x7f;=|*?\\'"&<>^`]|^~|[): ]$|^\.[A-Z_]+$""")
# One rule, and then empty ones.
_DEPFILE = re.compile(rb"[^\0\n]+: [^\0\n]+\n(?:[^\0\n]+:\n)*")
_LARGEST_DEPFILE = 1 << 24


def depfile_text(target: str, sources: Sequence[str]) -> str:
    if "%" in target:
        raise _refusal(target, "%")
    names = [_escape(source) for source in sources]
    # An empty rule for each file but the first keeps make going when one is no longer there.
    # With a % in it, that would be a pattern rule.
    empty_rules = [f"{name}:" for name in names[1:] if "%" not in name]
    return "\n".join([f"{_escape(target)}: {' '.join(names)}", *empty_rules]) + "\n"


def refuse_to_overwrite(path: str) -> None:
    """A slip in a command line must not cost the user a file."""
    if os.path.isdir(path):
        raise UsageError("this is a folder", "give --depfile the path of a file", file=path)
    if os.path.isfile(path) and not path.endswith(".d"):
        with open(path, "rb") as file:
            content = file.read(_LARGEST_DEPFILE)
        if content and not _DEPFILE.fullmatch(content):
            cause = "this is not a depfile, so it won't be replaced"
            raise UsageError(cause, "choose another path, or remove it", file=path)


def write_depfile(path: str, text: str) -> None:
    path = os.path.abspath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_whole(path, os.fsencode(to_path(text)))


def _escape(path: str) -> str:
    if found := _UNWRITABLE.search(path):
        raise _refusal(path, found[0])
    # Make takes brackets as they are, unless they match another file as a wildcard.
    if "[" in path and set(glob.glob(to_path(path))) - {to_path(path)}:
        raise _refusal(path, "[")
    return re.sub(r"([ #:])", r"\\\1", path).replace("$", "$$")


def _refusal(path: str, part: str) -> UsageError:
    return UsageError(
        f"a depfile can't name {path!r}, as Make or Ninja would misread its {part!r}",
        "rename the file, or leave out --depfile and list it in the rule",
    )
