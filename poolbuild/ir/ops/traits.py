"""What an op may declare about itself. Passes ask for these, and keep no lists of ops."""

from typing import Literal, TypeAlias

Trait: TypeAlias = Literal[
    # Its layout.
    "any_layout",  # It follows its input into any order of axes, by `Op.in_layout`.
    "channels_first",  # Axis 1 of its first input and of its result holds channels.
    "needs_a_batch",  # Runtimes fail on a batch of none.
    # Its values.
    "weighted",  # It sums many products, in an order that each runtime chooses.
    "commutes",  # Its operands may be swapped and regrouped.
    "compares",
    "rearranges",  # It holds all the elements of its first input, and no others.
    "gives_positions",  # Its range follows from shapes, and not from its inputs' values.
    "flattens",  # It gives one value for many, so its results tie.
    "never_rounds",  # It only picks, compares or negates.
    "absorbs_scales",  # A scale and a shift for each channel fold into its constants.
    # Its integers.
    "may_overflow",
    "keeps_low_bits",  # The low bits of its result follow from those of its operands.
    # In half precision.
    "activates",  # It follows a layer only in a trained network.
    "jumps",  # It rounds to a whole number.
    "keeps_magnitude",  # A huge value is still huge after it.
    "rescales",  # It turns a value that would be flushed or overflow into an ordinary one.
    "carries_masks",  # Its operands reach its result as they are, or scaled and summed.
    # In a quantised network.
    "quantized",  # Only such a network has it.
    "runs_on_levels",  # It has no weights, and still has integer kernels.
]


def declared(*traits: Trait) -> frozenset[Trait]:
    return frozenset(traits)
