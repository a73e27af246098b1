"""Globs on model names and paths."""

from fnmatch import fnmatchcase

from poolbuild.project.file_names import composed


def matches(name: str, pattern: str) -> bool:
    """`*` crosses folders, and `**/` may also stand for none. A name always matches itself."""
    name, pattern = composed(name), composed(pattern)
    if name == pattern:
        return True
    if "*" not in pattern and "?" not in pattern and "[" not in pattern:
        return False
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern.replace("**/", ""))
