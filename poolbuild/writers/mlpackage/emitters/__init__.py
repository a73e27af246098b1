"""The ops that an ML Program has natively, as of iOS 15 unless noted.

Every input that Apple's exporter writes is written here too, defaults included: Core ML is
reported to reject a program that leaves one out.
"""

from poolbuild.writers.mlpackage.emitters import (  # noqa: F401 (they fill OPS)
    arithmetic,
    control_flow,
    layers,
    movement,
    noise,
    resizing,
    selection,
)
from poolbuild.writers.mlpackage.emitters.table import OPS, POOLS

__all__ = ["OPS", "POOLS"]
