"""The faults of Core AI. Those on devices are reported in the issues of apple/coreai-torch."""

from poolbuild.ir import ops
from poolbuild.passes.lower.faults import Fault, Rewrite, Step, Within
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.aimodel.emitters import arithmetic, selection
from poolbuild.writers.aimodel.faults import devices, empty_axes, guards

_CPU = "Core AI 1.0.0b3 on the CPU"
_DEVICES = "Core AI on iPhones, as reported"

FAULTS = (
    Fault(
        _DEVICES,
        "A final arg-max in fp16 is wrong (issue 116)",
        "The arg-max in fp32",
        "edges/masked_rows",
        [Within(selection.arg_reduce)],
        "fp16",
    ),
    Fault(
        _DEVICES,
        "A product of two matrices before a hard swish is 4% off (issue 51)",
        "The same product on four axes",
        "edges/a_product_before_a_hard_swish",
        [Step("giving products four axes", devices.with_four_axes_before_hard_swish)],
        "fp16",
    ),
    Fault(
        _DEVICES,
        "An fp16 top-k, and a gather that uses its positions, go wrong (issue 115)",
        "Both in fp32, with a warning, because only a whole model in fp32 is known to be right",
        "models/top-k-head",
        [Step("keeping top-k in fp32", devices.with_top_k_in_fp32)],
        "fp16",
    ),
    Fault(
        _CPU,
        "`(x * 7) / 4` becomes `x * (7 / 4)`, for integers too",
        "A floored division of the exact multiple",
        "edges/large_int32_pairs",
        [Within(arithmetic.whole_quotient)],
    ),
    Fault(
        _CPU,
        "A cast from int64 to int32 saturates",
        "The low bits, by arithmetic",
        "edges/hash_of_an_int32",
        [Within(arithmetic.cast)],
    ),
    Fault(
        _CPU,
        "Sizes of 0 and 1 broadcast to 1",
        "Each operand broadcast first",
        "edges/integers_of_no_rows",
        [Within(MlirBuilder.spread)],
    ),
    Fault(
        _CPU,
        "Two products of one flexible tensor in a branch or a loop stop the process",
        "A copy for the second",
        "models/merged-decoder",
        [Within(MlirBuilder.factor)],
    ),
    Fault(
        _CPU,
        "An arg-max, a running sum, a top-k or a pad of no rows stops the process",
        "One more row, cut off afterwards",
        "edges/running_sums_of_no_rows",
        [
            *(
                Rewrite(op, empty_axes.with_one_more_row)
                for op in (ops.ArgReduce, ops.CumSum, ops.TopK)
            ),
            Rewrite(ops.Pad, empty_axes.pad_of_something),
        ],
    ),
    Fault(
        _CPU,
        "Of two numbers that decide sizes and are also computed with, one is lost",
        "A range of that one number, for the other steps",
        "edges/resized_to_a_given_shape",
        [Within(MlirBuilder.through_a_range)],
    ),
    Fault(
        _CPU,
        "An empty constant of booleans, as a loop's first state, stops the process",
        "A slice that is taken as it runs",
        "edges/booleans_that_a_loop_collects",
        [Rewrite(ops.Slice, empty_axes.booleans_cut_as_they_are)],
    ),
    Fault(
        _CPU,
        "An int32 running sum or scattered sum that overflows stops the process",
        "The sum in int64",
        "edges/large_int32_steps",
        [guards.SUMS_IN_LONGS],
    ),
    Fault(
        _CPU,
        "The floor of an infinity is NaN",
        "A choice",
        "edges/functions_at_extremes",
        [guards.FLOOR_OF_INFINITY],
    ),
)
