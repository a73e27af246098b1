"""Bounds on what a source may ask for, far above real models and checked before allocating."""

NESTING = 64
LAYERS = 200_000
RANK = 16
TENSOR_ELEMENTS = 2**31 - 1
# Tensors that poolbuild must hold in memory itself: folded constants and index tables.
COMPUTED_ELEMENTS = 2**28
TEXT_BYTES = 2**28
# Copies of a subgraph that one layer may be rewritten into: groups, window cells, splits.
UNROLLED_STEPS = 16_384
# A flexible size is a sum of products. Those of real models have a handful of terms.
TERMS_IN_A_SIZE = 256
# Shapes in a list, or combinations of several lists. Core ML takes no more.
LISTED_SHAPES = 128
