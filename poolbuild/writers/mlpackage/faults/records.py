"""The faults of Core ML with an ML Program."""

from poolbuild.passes.lower.faults import Fault, Within
from poolbuild.writers.coreml.faults.records import REPORTED, SHARED_FAULTS
from poolbuild.writers.mlpackage.emitters import arithmetic, layers
from poolbuild.writers.mlpackage.faults.depth_to_space import gives_zeros

FAULTS = (
    *SHARED_FAULTS,
    Fault(
        "coremltools 9.0",
        "The loader rejects a `select` whose condition is larger than both values",
        "One value, broadcast first",
        "ops/comparisons_and_casts",
        [Within(arithmetic.values_give_the_shape)],
    ),
    Fault(
        "Core ML, by its documentation",
        "With the default epsilon, the `log` of 0 is -103",
        "An epsilon of 0",
        "models/log-sum-exp-of-masked-row",
        [Within(arithmetic.log)],
    ),
    Fault(
        REPORTED,
        "`softplus`, and so Mish, gives 0 above 10.4 on the Neural Engine",
        "`relu(x) + log(1 + exp(-abs(x)))`",
        "ops/activations",
        [Within(arithmetic.unary)],
    ),
    Fault(
        REPORTED,
        "`conv_transpose` with unequal pads shifts values off the CPU",
        "No pads, then a crop",
        "ops/transposed_convolutions",
        [Within(layers.is_native_transposed)],
    ),
    Fault(
        REPORTED,
        "`depth_to_space` in fp16 gives zeros on iOS 16",
        "Reshapes and transposes, unless `deployment-target` is iOS 17 or later",
        "ops/movement",
        [Within(gives_zeros)],
        "fp16",
    ),
)
