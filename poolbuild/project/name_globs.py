"""Globs on model names and paths."""

import re
from fnmatch import fnmatchcase

from poolbuild.project.file_names import composed


def fixed_start(pattern: str) -> str:
    """What every name that it matches begins with."""
    return re.split(r"[*?[]", composed(pattern))[0]


def may_match_within(folder: str, pattern: str) -> bool:
    """Whether it could match a name that starts with `folder`, whose last character is a slash."""
    folder, pattern, fixed = composed(folder), composed(pattern), fixed_start(pattern)
    return pattern.startswith(folder) or (fixed != pattern and folder.startswith(fixed))


def matches(name: str, pattern: str) -> bool:
    """`*` crosses folders, and `**/` may also stand for none. A name always matches itself."""
    name, pattern = composed(name), composed(pattern)
    if name == pattern:
        return True
    if "*" not in pattern and "?" not in pattern and "[" not in pattern:
        return False
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern.replace("**/", ""))
