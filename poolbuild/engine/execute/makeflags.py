"""What the make that runs poolbuild was asked to do, as it tells its recipes in MAKEFLAGS."""

from __future__ import annotations

import os
from typing import Literal

# Make's one-letter options that take no value. It joins them into one word.
_SWITCHES = frozenset("BLRSbdeijknpqrstw")


def make_flags() -> list[str]:
    """Without the variables, which follow a `--`."""
    flags = os.environ.get("MAKEFLAGS", "").partition(" -- ")[0]
    return [flag.replace("\0", " ") for flag in flags.replace("\\ ", "\0").split()]


def make_mode() -> Literal["question", "pretend"] | None:
    """Make runs a `+` recipe even under -q, -n and -t, and trusts it to change nothing."""
    words = [
        flag.removeprefix("-")
        for index, flag in enumerate(make_flags())
        if index == 0 or flag.startswith("-")
    ]
    switches = {letter for word in words if _SWITCHES.issuperset(word) for letter in word}
    if "q" in switches:
        return "question"
    return "pretend" if switches & {"n", "t"} else None
