"""The layers that a NeuralNetwork has. Names are those of Apple's NeuralNetwork.proto."""

from poolbuild.writers.mlmodel.emitters import arithmetic, layers, movement  # noqa: F401 (they fill OPS)
from poolbuild.writers.mlmodel.emitters.table import OPS, POOLS

__all__ = ["OPS", "POOLS"]
