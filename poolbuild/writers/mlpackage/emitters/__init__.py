"""The ops that an ML Program has natively, as of iOS 15 unless noted.

Every input that Apple's exporter writes is written here too, defaults included: Core ML is
reported to reject a program that leaves one out.
"""

from poolbuild.writers.mlpackage.emitters import arithmetic, layers, movement, resizing
from poolbuild.writers.mlpackage.emitters.table import OPS, POOLS

__all__ = ["OPS", "POOLS", "arithmetic", "layers", "movement", "resizing"]
