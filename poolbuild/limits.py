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
# A loop of up to this many turns is written out, and up to the second for a target without loops.
SHORT_LOOP, LONGEST_UNROLLED_LOOP = 4, 64
# A flexible size is a sum of products. Those of real models have a handful of terms.
TERMS_IN_A_SIZE = 256
# Shapes in a list, or combinations of several lists. Core ML takes no more.
LISTED_SHAPES = 128
# A loop that poolbuild runs itself, to verify a model or to measure it, is stopped after this many.
REFERENCE_TURNS = 100_000
