"""What is installed: poolbuild's own code, and the libraries beside it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from operator import attrgetter

from poolbuild.jobs import Digest

PACKAGE = os.path.abspath(f"{__file__}/../../..")
_CONVERTING_LIBRARIES = ("coremltools", "numpy", "onnx", "protobuf")


@cache
def tools_digest() -> Digest:
    """Covers poolbuild's own code, and the versions of the libraries that shape its bytes."""
    return read_tools_digest()


def read_tools_digest() -> Digest:
    digest = sha256()
    for path in modules_in(PACKAGE):
        digest.update(f"\0{path[len(PACKAGE) :]}\0".encode())
        # Every run reads hundreds of these, and `open` would make twice the system calls.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while code := os.read(descriptor, 1 << 16):
                digest.update(code)
        finally:
            os.close(descriptor)
    libraries = [name for name in distributions() if name.split("-")[0] in _CONVERTING_LIBRARIES]
    digest.update(" ".join(libraries).encode())
    return Digest(digest.hexdigest())


def modules_in(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=attrgetter("name")):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.is_dir():
            yield from modules_in(entry.path)


@cache
def distributions() -> list[str]:
    """As "numpy-2.4.6". Read from folder names, as importlib.metadata is slow to import."""
    found: dict[str, str] = {}
    for folder in sys.path:
        try:
            names = sorted(os.listdir(folder or "."))
        except OSError:
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                versioned = name.rpartition(".")[0].lower()
                found.setdefault(versioned.split("-")[0], versioned)
    return sorted(found.values())
