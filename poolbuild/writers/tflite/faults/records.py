"""The faults of LiteRT, of its GPU back ends and of onert."""

from poolbuild.ir import ops
from poolbuild.passes.base import plain
from poolbuild.passes.lower.capabilities import empty_matrix_axes
from poolbuild.passes.lower.faults import Fault, Pools, Rewrite, Step, Within
from poolbuild.passes.lower.guards.floats import CLOSING_GATES
from poolbuild.passes.precision.scaled_forms import with_scaled_forms
from poolbuild.writers.tflite import versions, weights
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.emitters import (
    arithmetic,
    control_flow,
    convolutions,
    layers,
    movement,
)
from poolbuild.writers.tflite.faults import gpu_forms, gpu_operators, guards, in_place
from poolbuild.writers.tflite.faults.large_kernels import in_small_kernels
from poolbuild.writers.tflite.faults.masked_pools import keep_masked_pools_on_the_cpu
from poolbuild.writers.tflite.faults.merge_barriers import add_merge_barriers
from poolbuild.writers.tflite.faults.spare_channels import clear_spare_channels
from poolbuild.writers.tflite.faults.whole_kernels import padded_first
from poolbuild.writers.tflite.gpu import late_shapes
from poolbuild.writers.tflite.passes.fusion import fuse_activations

_CPU = "LiteRT 2.4.1 on the CPU"
_GPU = "LiteRT 2.4.1 on the GPU"
_DELEGATE = "The older GPU delegate, by its source"
_ONERT = "onert 0.1.0"

LITERT_FAULTS = (
    Fault(
        _CPU,
        "A depthwise kernel of over 25 cells takes five times as long for each",
        "A sum of smaller ones, but for `int8-full`",
        "edges/large_depthwise_kernels",
        [Rewrite(ops.Conv, in_small_kernels)],
    ),
    Fault(
        _CPU,
        "Without XNNPACK, a padded convolution whose kernel is as large as its input computes "
        "only its first result",
        "A `PAD` first",
        "edges/kernels_as_large_as_their_input",
        [Rewrite(ops.Conv, padded_first)],
    ),
    Fault(
        _CPU,
        "An op that works in place overwrites a reshaped tensor that something else still reads",
        "A copy",
        "models/argmax-gathered-and-returned",
        [Within(in_place.copy_of)],
    ),
    Fault(
        _CPU,
        "A product with an empty operand fails",
        "One more row of zeros, cut off afterwards",
        "models/no-detections-multiplied",
        [Within(empty_matrix_axes)],
    ),
    Fault(
        _CPU,
        "A subgraph's output that follows from constants and shapes crashes",
        "A choice between the value and itself",
        "models/merged-decoder",
        [Within(control_flow.block_outputs)],
    ),
    Fault(
        _CPU,
        "The kernels that stand in for XNNPACK clip an infinity",
        "A choice",
        "edges/infinities_that_kernels_clip",
        [*guards.LITERT_INFINITIES],
    ),
    Fault(
        _CPU,
        "`EXP`, `MAXIMUM` and `MINIMUM` lose a NaN",
        "A choice",
        "edges/functions_at_extremes",
        [guards.LITERT_NAN],
    ),
    Fault(
        _CPU,
        "On ARM, XNNPACK's `LOG` of NaN or of inf is about 88",
        "A choice",
        "edges/functions_at_extremes",
        [guards.LOG_OF_NO_NUMBER],
    ),
    Fault(
        _CPU,
        "XNNPACK loses the shape of a result that must be 0 or 1, such as `x * 0`",
        "A step that hides that",
        "models/maximum-of-times-zero",
        [guards.HIDDEN_CONSTANTS],
    ),
    Fault(
        "LiteRT before 2.1",
        "4-bit blocks are accepted, and computed wrongly",
        "Version 14 of `FULLY_CONNECTED` among its ops, so that those releases refuse it",
        "edges/a_product_before_a_hard_swish",
        [Within(weights.in_blocks)],
        "int4",
    ),
    Fault(
        "LiteRT 1.1 to 1.3",
        "An fp32 bias beside fp16 weights is read as fp16",
        "An fp16 bias",
        "ops/convolutions_2d",
        [Within(weights.bias_of)],
        "fp16",
    ),
    Fault(
        "LiteRT 1.0",
        "A dynamically quantised convolution whose scales are all equal gives only its bias",
        "One scale raised by a unit in the last place",
        "gpu/groups",
        [Within(weights.scales_per_channel)],
        "int8-dynamic",
    ),
    Fault(
        "LiteRT 1.0, and any without XNNPACK",
        "A weight of -128 in a dynamically quantised layer has the wrong sign",
        "-127",
        "models/qdq-convolution",
        [Within(weights.for_hybrid_kernels)],
        "int8-dynamic",
    ),
    Fault(
        _GPU,
        "A pad is merged into the pool after it, which leaves it out of the divisor",
        "An average as a depthwise convolution",
        "edges/pools_that_formats_say_differently",
        [Pools({"averages_by_convolving": True})],
    ),
    Fault(
        _GPU,
        "A max pool gives no less than -10,000",
        "Slices for a window that can be empty. A pool behind a mask runs on the CPU.",
        "edges/pools_that_formats_say_differently",
        [
            Pools({"max_has_floor": True}),
            Step("keeping masked pools from the GPU", plain(keep_masked_pools_on_the_cpu)),
        ],
    ),
    Fault(
        _GPU,
        "Four pairs of ops are merged wrongly: a pad and a pool; an addition and a min; a scale "
        "and a grouped convolution; a pad of channels and an addition that broadcasts",
        "An `ADD` of 0 between the two, unless the zeros can't win a max",
        "gpu/zeros_before_a_max",
        [Step("adding merge barriers", plain(add_merge_barriers))],
    ),
    Fault(
        _GPU,
        "A pad of three axes pads the wrong ones. That is every 3-D convolution with a pad in "
        "depth.",
        "The pad on four axes",
        "gpu/a_pad_of_three_axes",
        [Rewrite(ops.Pad, gpu_forms.pad_on_four_axes)],
    ),
    Fault(
        _GPU,
        "A pad's value beyond 65,504 gives all zeros in half precision. That is every max pool "
        "that needs a pad of the lowest float.",
        "A pad of zeros, plus a constant border",
        "gpu/a_pad_of_-inf",
        [Rewrite(ops.Pad, gpu_forms.pad_beyond_half)],
    ),
    Fault(
        _GPU,
        "A pad of integers gives zeros, or crashes",
        "A concatenation",
        "gpu/a_pad_of_integers",
        [Within(movement.is_plain_pad)],
    ),
    Fault(
        _GPU,
        "A constant is broadcast along the wrong axes, or not at all, in a tensor of fewer than "
        "four",
        "The op on four axes",
        "gpu/a_constant_column",
        [Rewrite(ops.Binary, gpu_forms.broadcast), Rewrite(ops.Where, gpu_forms.broadcast)],
    ),
    Fault(
        _GPU,
        "A softmax of a vector gives ones",
        "More axes",
        "gpu/a_softmax_of_a_vector",
        [Within(arithmetic.softmax)],
    ),
    Fault(
        _GPU,
        "A running sum ignores `reverse` and `exclusive`, and mistakes a first axis",
        "Gathers, a shift and more axes",
        "gpu/a_running_sum_backwards",
        [Rewrite(ops.CumSum, gpu_forms.running_sum)],
    ),
    Fault(
        _GPU,
        "A leaky ReLU is wrong for a slope below 0 or above 1",
        "Its two halves",
        "ops/activations",
        [Within(arithmetic.leaky_relu)],
    ),
    Fault(
        _GPU,
        "Channels come in fours, and the spare ones win an arg-max of negatives",
        "The arg-max along another axis",
        "gpu/the_largest_of_negatives",
        [Rewrite(ops.ArgReduce, gpu_forms.arg_max)],
    ),
    Fault(
        _GPU,
        "After a logarithm or a division, the spare channels make the next product or sum NaN",
        "A `GATHER` of the real ones between",
        "gpu/a_logarithm_before_a_product",
        [Step("clearing spare channels", plain(clear_spare_channels))],
    ),
    Fault(
        _GPU,
        "With int8 or computed weights, a convolution's groups are ignored",
        "A convolution for each group",
        "gpu/groups",
        [Within(convolutions.conv_for_each_group)],
        "int8",
    ),
    Fault(
        _GPU,
        "A depth multiplier crashes with such weights, and is wrong with a 1x1 kernel",
        "The channels repeated, then a plain depthwise convolution",
        "gpu/a_1x1_depthwise_with_a_multiplier",
        [Within(convolutions.depthwise_conv_for_gpus)],
    ),
    Fault(
        _GPU,
        "`FULLY_CONNECTED` with int8 weights fails to load",
        "A 1x1 convolution",
        "gpu/fully_connected",
        [Within(convolutions.linear_as_conv)],
        "int8",
    ),
    Fault(
        _GPU,
        "A transposed convolution's `SAME` padding is off by one at some sizes",
        "No padding, then a crop",
        "gpu/a_transposed_SAME_of_odd_size",
        [Within(convolutions.is_transposed_same)],
    ),
    Fault(
        _GPU,
        "A `SLICE` of a flexible tensor makes it refuse the file",
        "A `STRIDED_SLICE`",
        "edges/products_of_no_rows",
        [Within(movement.is_crop)],
    ),
    Fault(
        _GPU,
        "A transpose of five axes, as in a channel shuffle, goes to the CPU",
        "One of four",
        "gpu/a_channel_shuffle",
        [Rewrite(ops.Transpose, gpu_forms.transpose)],
    ),
    Fault(
        _GPU,
        "Squares overflow from 256 and a tiny epsilon is lost, while a step on the CPU costs the "
        "GPU every step on one side of it",
        "Norms, lengths and quotients that are scaled first",
        "edges/masked_attention_and_a_masked_mean",
        [Step("scaling lengths and quotients", plain(with_scaled_forms))],
    ),
    Fault(
        _GPU,
        "A choice between matrices, or between values that broadcast, goes to the CPU",
        "One on four axes, between whole tensors",
        "gpu/a_choice_between_matrices",
        [Rewrite(ops.Where, gpu_forms.choice)],
    ),
    Fault(
        _GPU,
        "A product with a constant on the left goes to the CPU",
        "The product of the transposes",
        "gpu/a_constant_on_the_left",
        [Rewrite(ops.MatMul, gpu_forms.product_of_a_constant)],
    ),
    Fault(
        _GPU,
        "A product whose batches broadcast goes to the CPU",
        "The batch as more rows, or else written out",
        "gpu/one_matrix_for_a_batch",
        [Rewrite(ops.MatMul, gpu_forms.product_of_unequal_batches)],
    ),
    Fault(
        _GPU,
        "A softmax gives NaN for a row that starts with -inf",
        "A finite mask after a norm, and elsewhere a floor far below each row's maximum",
        "gpu/a_mask_of_-inf_on_the_left",
        [guards.FINITE_SCORES],
    ),
    Fault(
        _GPU,
        "A slice with steps of fewer than three axes goes to the CPU",
        "One of four",
        "gpu/every_other_column",
        [Rewrite(ops.Slice, gpu_forms.strided_slice)],
    ),
    Fault(
        _GPU,
        "`DYNAMIC_UPDATE_SLICE` writes to the first row, whichever is meant. So a loop collects "
        "wrong rows, and every recurrent layer is wrong.",
        "That op on the CPU",
        "edges/a_row_written_at_run_time",
        [Within(gpu_operators.update_of_a_row)],
    ),
    Fault(
        _GPU,
        "A choice or a product that reads one tensor twice aborts the process, as in many an `IF`",
        "That op on the CPU",
        "models/merged-decoder",
        [Within(gpu_operators.reading_one_tensor_twice)],
    ),
    Fault(
        _GPU,
        "An integer constant beyond 16,777,216 is rounded, and an array of them is always taken "
        "for the second operand",
        "That op on the CPU",
        "edges/integers_after_a_constant",
        [Within(gpu_operators.integer_constant)],
    ),
    Fault(
        _GPU,
        "A pad of the batch is ignored",
        "That op on the CPU",
        "edges/a_pad_of_the_batch",
        [Within(gpu_operators.pad_of_the_batch)],
    ),
    Fault(
        _GPU,
        "A resize of an input fails if it changes which ops the GPU takes",
        "Those ops on the CPU at every size",
        "edges/flexible_batches_that_hold_equally_many",
        [Within(gpu_operators.taken_at_some_sizes)],
    ),
    Fault(
        _GPU,
        "A file fails to load if a shape is known only as it runs, as after non-max suppression",
        "The work between such shapes in subgraphs of its own",
        "models/suppression",
        [Within(late_shapes.make_room)],
    ),
    Fault(
        _DELEGATE,
        "It declines `TRANSPOSE_CONV` with a fused ReLU",
        "A ReLU of its own",
        "gpu/a_ReLU_after_a_transposed_convolution",
        [Within(fuse_activations)],
    ),
    Fault(
        _DELEGATE,
        "It declines `DEQUANTIZE` above version 3",
        "Version 3. An int8 file also lists an op of TensorFlow Lite 2.9, so that runtimes too "
        "old for its scales refuse it.",
        "gpu/groups",
        [Within(versions.for_types)],
        "int8",
    ),
)

ONERT_FAULTS = (
    Fault(
        _ONERT,
        "A grouped `CONV_2D` gives wrong values",
        "A convolution for each group",
        "ops/convolutions_2d",
        [Within(convolutions.conv)],
    ),
    Fault(
        _ONERT,
        "A padded convolution whose kernel is as large as its input computes only its first result",
        "A `PAD` first",
        "edges/kernels_as_large_as_their_input",
        [Rewrite(ops.Conv, padded_first)],
    ),
    Fault(
        _ONERT,
        "A dilation above 32,767 gives wrong values",
        "A kernel with the zeros written out",
        "ops/convolutions_2d",
        [Within(convolutions.is_2d)],
    ),
    Fault(
        _ONERT,
        "An output that a later op reads is overwritten",
        "A copy of that tensor as the output",
        "edges/a_result_that_is_read_again",
        [Within(TfliteBuilder.copy)],
    ),
    Fault(
        _ONERT,
        "`BATCH_MATMUL` refuses a constant",
        "A copy of the constant",
        "edges/batches_that_hold_equally_many",
        [Within(layers.matmul_of_computed_tensors)],
    ),
    Fault(
        _ONERT,
        "Pools, reductions and most arithmetic clip an infinity",
        "A choice",
        "edges/infinities_that_kernels_clip",
        [*guards.ONERT_INFINITIES],
    ),
    Fault(
        _ONERT,
        "A sigmoid is never quite 0, and so lets a mask through",
        "A choice",
        "edges/activations_at_extremes",
        [CLOSING_GATES],
    ),
    Fault(
        _ONERT,
        "`GELU`, `MAXIMUM` and `MINIMUM` lose a NaN",
        "A choice",
        "edges/activations_at_extremes",
        [guards.ONERT_NAN],
    ),
)
