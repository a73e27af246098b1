"""The layer types: one table per family."""

from poolbuild.readers.caffe.layers import (
    activations,
    arithmetic,
    detection,
    learned,
    movement,
    normalization,
    pooling,
    resampling,
)

RULES = {
    **activations.RULES,
    **arithmetic.RULES,
    **detection.RULES,
    **learned.RULES,
    **movement.RULES,
    **normalization.RULES,
    **pooling.RULES,
    **resampling.RULES,
}
KNOWN_BLOCKS = {rule.block for rule in RULES.values()} | {"loss_param", "transform_param"}
