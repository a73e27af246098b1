"""The limit on how many copies of a step one rewrite may make."""

from __future__ import annotations

from poolbuild import limits
from poolbuild.errors import UnsupportedError


def unrolled(steps: int) -> range:
    if steps > limits.UNROLLED_STEPS:
        raise UnsupportedError(
            f"it would take {steps:,} ops, beyond the limit of {limits.UNROLLED_STEPS:,}",
            "use a smaller layer, or choose another target",
        )
    return range(steps)
