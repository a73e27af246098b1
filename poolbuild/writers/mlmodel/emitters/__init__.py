"""The layers that a NeuralNetwork has. Names are those of Apple's NeuralNetwork.proto."""

from poolbuild.writers.mlmodel.emitters import arithmetic, layers, movement
from poolbuild.writers.mlmodel.emitters.table import OPS, POOLS

__all__ = ["OPS", "POOLS", "arithmetic", "layers", "movement"]
