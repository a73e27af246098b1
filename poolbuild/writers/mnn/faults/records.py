"""The faults of MNN. Those of Vulkan and Metal are read from its source."""

from poolbuild.ir import ops
from poolbuild.passes.lower.faults import Fault, Pools, Rewrite, Within
from poolbuild.passes.lower.guards.floats import CLOSING_GATES
from poolbuild.writers.mnn.builder import MnnBuilder
from poolbuild.writers.mnn.emitters import arithmetic, images, movement
from poolbuild.writers.mnn.faults import guards, low_precision, shapes
from poolbuild.writers.mnn.passes import fusion

_CPU = "MNN 3.6.1"
_ARM = "MNN 3.6.1 on ARM"
_LOW = "MNN 3.6.1 on ARM, in low precision"
_GPUS = "MNN 3.6.1 on Vulkan and Metal"

FAULTS = (
    Fault(
        _GPUS,
        "A pool divides by the real cells, whatever `countType` says",
        "An average that counts its padding as a depthwise convolution, or above 256 cells as a "
        "`Padding` and an unpadded pool",
        "edges/pools_that_formats_say_differently",
        [Pools({"counts_padding": False, "averages_by_convolving": True})],
    ),
    Fault(
        _GPUS,
        "A pool cuts its kernel down to the input's size",
        "A `Padding` first, where a padded kernel is larger than the input",
        "edges/pools_that_formats_say_differently",
        [Pools({"oversized_kernels": False})],
    ),
    Fault(
        _CPU,
        "A max over an empty window gives -2²⁴",
        "Slices, combined",
        "edges/pools_that_formats_say_differently",
        [Pools({"max_has_floor": True})],
    ),
    Fault(
        _CPU,
        "A pool that rounds up never drops a window",
        "Explicit pads, rounding down",
        "models/ceil-pool-skip-range",
        [Within(images.pool)],
    ),
    Fault(
        _CPU,
        "`StridedSlice` with a negative step gives wrong values or crashes",
        "A gather",
        "ops/movement",
        [Within(movement.is_native_slice)],
    ),
    Fault(
        _CPU,
        "`Padding` is wrong across more than three runs of axes",
        "One `Padding` for each outer axis",
        "ops/pads",
        [Within(movement.is_native_pad)],
    ),
    Fault(
        _CPU,
        "An int8 convolution takes its ReLU6 for a ReLU",
        "A `ReLU6` of its own, where the grid goes beyond 6",
        "tflite/quantised_layer-CONV_2D-int8-3",
        [Within(fusion.kernel_applies)],
    ),
    Fault(
        _CPU,
        "`LESS` misorders negative floats",
        "`GREATER`, with the sides swapped",
        "ops/comparisons_and_casts",
        [Within(arithmetic.binary)],
    ),
    Fault(
        _CPU,
        "`EQUAL` holds for two NaNs",
        "Two comparisons",
        "models/nan-found-by-not-equal",
        [Within(arithmetic.equal)],
    ),
    Fault(
        _CPU,
        "Comparisons and `Select` broadcast wrongly",
        "A `BroadcastTo` first",
        "ops/comparisons_and_casts",
        [Within(arithmetic.broadcast_first)],
    ),
    Fault(
        _CPU,
        "`ROUND` takes halves away from zero, and softplus stops at 87",
        "Both from simpler ops",
        "ops/activations",
        [Within(arithmetic.unary)],
    ),
    Fault(
        _CPU,
        "Neighbouring copies are merged wrongly at some sizes",
        "A multiplication by 1 between them",
        "edges/products_of_no_rows",
        [Within(MnnBuilder.through_barrier)],
    ),
    Fault(
        _CPU,
        "A product pairs off two batches that hold equally many matrices, whatever their shapes",
        "One side expanded",
        "models/matmul-batches-broadcast-both-ways",
        [Rewrite(ops.MatMul, shapes.with_one_side_broadcast)],
    ),
    Fault(
        _CPU,
        "A product that paired off its batches in one call does so in the next, at any sizes",
        "Both sides expanded, where flexible batches may pair off",
        "edges/flexible_batches_that_pair_off_at_first",
        [Rewrite(ops.MatMul, shapes.with_batches_that_stay_paired)],
    ),
    Fault(
        _CPU,
        "A pad of an empty tensor ignores its value",
        "A pad of zeros, and a choice",
        "models/no-detections-padded-with-minus-one",
        [Rewrite(ops.Pad, shapes.pad_of_something)],
    ),
    Fault(
        _CPU,
        "Integer products, `ABS`, `MINIMUM` and `MAXIMUM` round above 2²⁴",
        "A product along an axis, or a choice",
        "edges/large_int32_pairs",
        [guards.WHOLE_INTEGERS],
    ),
    Fault(
        _ARM,
        "`ABS` of 0 is -0, so that a quotient by it is -inf",
        "A 0 added",
        "edges/quotients_by_a_size_of_zero",
        [guards.UNSIGNED_ZERO],
    ),
    Fault(
        _ARM,
        "With i8mm, a convolution on integers is wrong in the last of an odd number of pixels, "
        "if 1 to 4 channels are left over from eights",
        "That layer in floats, with its int8 weights",
        "models/qdq-convolution",
        [Within(shapes.loses_its_last_pixel)],
    ),
    Fault(
        _CPU,
        "ReLU makes NaN of -inf",
        "A maximum",
        "models/relu-of-minus-infinity",
        [guards.RELU_AS_MAX],
    ),
    Fault(
        _CPU,
        "`exp` holds its argument within -87 and 87",
        "The square of the `exp` of half",
        "edges/functions_at_extremes",
        [guards.EXP_OF_HALF],
    ),
    Fault(
        _CPU,
        "A softmax over fewer than 16 channels overflows at scores beyond 84, unless they are "
        "the last axis",
        "The largest score subtracted, in steps",
        "edges/large_scores_of_a_few_classes",
        [guards.SOFTMAX_ACROSS],
    ),
    Fault(
        _CPU,
        "A softmax is never quite 0, and loses a NaN",
        "The softmax in steps",
        "edges/masked_rows",
        [guards.SOFTMAX_OF_A_MASK],
    ),
    Fault(
        _CPU,
        "A sigmoid is never quite 0, and so lets a mask through",
        "A choice",
        "edges/activations_at_extremes",
        [guards.GELU_IN_STEPS, guards.GATES_IN_STEPS, CLOSING_GATES],
    ),
    Fault(
        _CPU,
        "A hard swish overflows at a sixth of the largest float",
        "The input times its gate",
        "edges/large_floats_from_small_numbers",
        [guards.HARD_SWISH_IN_STEPS],
    ),
    Fault(
        _CPU,
        "A max pool gives no less than -2²⁴",
        "A second pool, of shrunken values",
        "edges/large_floats_from_small_numbers",
        [guards.SECOND_POOL],
    ),
    Fault(
        _CPU,
        "An arg-max takes an infinity at the start for a tie",
        "The first place that holds the extreme",
        "edges/masked_rows",
        [guards.FIRST_EXTREME],
    ),
    Fault(
        _CPU,
        "Activations make a number of NaN",
        "A choice",
        "edges/activations_at_extremes",
        [guards.CARRYING_NAN],
    ),
    Fault(
        _LOW,
        "An average pool and a cumulative sum add up in fp16, and stall",
        "Above 64 terms, a result that is described as float32",
        "edges/long_sums",
        [Within(low_precision.is_a_long_sum)],
    ),
    Fault(
        _LOW,
        "A copy rounds, while an input and a reduction don't, so equal values compare as unequal",
        "Copies that are described as float32",
        "models/top-k-filter",
        [Within(low_precision.compared)],
    ),
    Fault(
        _LOW,
        "A constant is rounded even for a step in fp32, and an infinity becomes 65,504",
        "An `Identity` after it",
        "edges/thresholds_that_half_precision_lacks",
        [Within(low_precision.is_rounded)],
    ),
    Fault(
        _CPU,
        "Zeros that come from no input, as around an empty tensor, are garbage if their tensor is "
        "described",
        "A multiplication by 1 after them",
        "edges/zeros_from_nothing_that_are_compared",
        [Within(low_precision.may_be_blank)],
    ),
)
