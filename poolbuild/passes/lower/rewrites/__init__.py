"""Exact rewrites of an op into simpler ones, with one module for each family of ops.

A rewrite takes a node that the target lacks. It returns what computes the same, or None if it
doesn't apply. What it returns is lowered in its turn, so it need remove only one difficulty.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.movement import Movement
from poolbuild.passes.lower.capabilities import Capabilities

Rewrite = Callable[[Node, Any, Capabilities], Node | None]

# They are tried from the top. For each op, the rewrites that cost least at run time come first.
REWRITES: dict[type[ops.Op], tuple[str, ...]] = {
    ops.Op: ("emptiness.with_one_more_row", "ranks.on_fewer_axes", "longs.in_short_pieces"),
    Movement: ("movement.booleans_as_floats",),
    ops.ArgReduce: ("reductions.first_position_of_the_extreme",),
    ops.Attention: ("attention.attention_as_products",),
    ops.BatchNorm: ("normalization.batch_norm_as_arithmetic",),
    ops.Binary: (
        "elementwise.logic_as_arithmetic",
        "elementwise.power_of_constant_as_exponential",
        "elementwise.extreme_of_integers_as_choice",
        "bits.and_digit_by_digit",
        "division.remainder_from_quotient",
        "division.floor_division_by_truncating",
        "division.integer_division_by_floats",
    ),
    ops.BreakTies: ("quantization.tie_breaking_as_arithmetic",),
    ops.Remainder: ("remainders.remainder_by_long_division",),
    ops.Cast: ("elementwise.cast_to_bool_as_comparison",),
    ops.Clip: ("elementwise.clip_as_max_and_min",),
    ops.Conv: (
        "convolution.conv_1d_as_2d",
        "convolution.conv_over_depth_alone",
        "convolution.conv_as_sum_over_depth",
        "convolution.conv_over_explicit_padding",
        "convolution.conv_over_repeated_channels",
        "convolution.conv_group_by_group",
        "convolution.conv_with_spread_kernel",
    ),
    ops.ConvTranspose: (
        "convolution.transposed_1d_as_2d",
        "convolution.transposed_with_spread_kernel",
        "convolution.transposed_then_cropped",
        "convolution.transposed_as_conv",
    ),
    ops.CumSum: ("reductions.running_sum_of_shifted", "reductions.running_sum_by_doubling"),
    ops.DepthToSpace: ("movement.depth_to_space_as_transposes",),
    ops.Elu: ("elementwise.elu_by_halves",),
    ops.FakeQuantize: ("quantization.rounding_as_arithmetic",),
    ops.Gather: ("quantization.lookup_of_levels_then_scales", "movement.gather_on_first_axis"),
    ops.HardSigmoid: ("elementwise.hard_sigmoid_as_clip",),
    ops.LayerNorm: ("normalization.on_the_last_axes", "normalization.layer_norm_in_steps"),
    ops.LeakyRelu: ("elementwise.leaky_relu_by_halves",),
    ops.Linear: ("convolution.linear_on_rows", "convolution.linear_as_conv"),
    ops.Loop: ("loops.with_rows_in_states", "loops.written_out"),
    ops.Lrn: ("normalization.lrn_as_pool_over_channels",),
    ops.MatMul: ("emptiness.product_of_something", "convolution.matmul_with_one_batch_axis"),
    ops.MaxIndices: ("indices.from_the_pool_itself", "indices.first_cell_that_equals_the_max"),
    ops.NonMaxSuppression: ("suppression.one_class_in_order", "suppression.best_box_by_best_box"),
    ops.Pad: ("movement.pad_by_the_most_then_crop", "movement.pad_axis_by_axis"),
    ops.Pool: (
        "pooling.lp_as_average",
        "pooling.as_2d_pools",
        "pooling.average_as_convolution",
        "pooling.declared_pads_as_input",
        "pooling.over_explicit_padding",
    ),
    ops.PRelu: ("elementwise.prelu_by_halves",),
    ops.Recurrent: ("loops.recurrence_forward", "loops.recurrence_as_loop"),
    ops.Reduce: (
        "reductions.with_one_neutral_element",
        "reductions.min_as_negated_max",
    ),
    ops.Resize: (
        "resizing.to_run_time_sizes",
        "resizing.row_as_image",
        "resizing.as_weighted_gathers",
    ),
    ops.RmsNorm: (
        "normalization.on_the_last_axes",
        "normalization.norm_as_arithmetic",
    ),
    ops.RoiAlign: ("regions.average_as_two_products", "regions.max_of_weighted_corners"),
    ops.RoiMaxPool: ("regions.masked_max",),
    ops.ScaleShift: ("normalization.scale_shift_as_arithmetic",),
    ops.Scatter: (
        "scattering.of_booleans",
        "scattering.with_a_spare_update",
        "scattering.as_gather",
        "scattering.among_zeros",
        "scattering.row_by_row",
    ),
    ops.Slice: ("movement.slice_to_run_time_bounds", "movement.strided_slice_as_gather"),
    ops.WriteSlice: ("scattering.slice_by_scatter",),
    ops.Softmax: ("emptiness.softmax_of_something", "normalization.softmax_of_rows"),
    ops.Standardize: (
        "normalization.on_the_last_axes",
        "normalization.norm_as_arithmetic",
    ),
    ops.Tile: ("movement.tile_as_gather",),
    ops.TopK: (
        "sorting.top_one_as_arg_max",
        "sorting.of_rows_with_an_element",
        "sorting.with_ties_in_order",
        "sorting.more_than_needed",
    ),
    ops.Unary: ("elementwise.mish_from_softplus", "elementwise.unary_from_simpler"),
    ops.Unpool: ("indices.from_the_windows_over_each_cell", "indices.by_comparing_every_index"),
    ops.Where: (
        "elementwise.choice_between_full_values",
        "elementwise.choice_of_integers_as_arithmetic",
    ),
}


@cache
def rewrite_named(name: str) -> Rewrite:
    """A family is imported when it is first needed. Most models need two or three."""
    family, function = name.split(".")
    found: Rewrite = getattr(import_module(f"{__name__}.{family}"), function)
    return found


def rewrite(node: Node, target: Capabilities) -> Node | None:
    attempts = (
        rewrite_named(name)(node, node.op, target)
        for op, rewrites in REWRITES.items()
        if isinstance(node.op, op)
        for name in rewrites
    )
    return target.workaround(node) or next(filter(None, attempts), None)
