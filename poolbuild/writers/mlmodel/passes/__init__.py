"""The passes that a NeuralNetwork needs."""

from poolbuild.writers.coreml.passes.scalar_ports import without_scalar_ports

PASSES = {"giving scalar ports an axis": without_scalar_ports}
