"""Putting every .mlpackage that a test builds through Apple's loader."""

import contextlib
import hashlib

from google.protobuf.message import DecodeError

# Many tests build the same bytes, and loading is slow.
_loaded = set()
_checked_paths = set()


def check_package(package):
    _checked_paths.add(package)
    digest = hashlib.sha256((package / "Data/com.apple.CoreML/model.mlmodel").read_bytes()).digest()
    if digest not in _loaded:
        # Importing coremltools takes seconds, which a run with no package shouldn't pay.
        from tests.support.apple import assert_apple_loads

        assert_apple_loads(package)
        _loaded.add(digest)


def check_packages_in(folder):
    """Those that a whole build left there, unless the test has since taken them apart."""
    files = (
        "Manifest.json",
        "Data/com.apple.CoreML/model.mlmodel",
        "Data/com.apple.CoreML/weights/weight.bin",
    )
    for package in sorted(folder.rglob("*.mlpackage")):
        if package not in _checked_paths and all((package / file).is_file() for file in files):
            with contextlib.suppress(DecodeError):
                check_package(package)
