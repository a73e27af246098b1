"""The faults of Core ML with a NeuralNetwork."""

from poolbuild.passes.lower.faults import Fault, Within
from poolbuild.writers.coreml.faults.records import REPORTED, SHARED_FAULTS
from poolbuild.writers.mlmodel.emitters import arithmetic, movement

FAULTS = (
    *SHARED_FAULTS,
    Fault(
        REPORTED,
        "Softplus, and so Mish, gives 0 above 10.4 on the Neural Engine",
        "`relu(x) + log(1 + exp(-abs(x)))`",
        "ops/activations",
        [Within(arithmetic.unary)],
    ),
    Fault(
        REPORTED,
        "Broadcastable layers, `concatND` and `softmaxND` leave the Neural Engine",
        "`add`, `multiply`, `concat` and `softmax`, where they fit",
        "ops/arithmetic",
        [Within(arithmetic.binary), Within(movement.along_channels)],
    ),
)
