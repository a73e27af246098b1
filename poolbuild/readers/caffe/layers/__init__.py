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

_FAMILIES = (
    activations,
    arithmetic,
    detection,
    learned,
    movement,
    normalization,
    pooling,
    resampling,
)
RULES = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
KNOWN_BLOCKS = {rule.block for rule in RULES.values()} | {"loss_param", "transform_param"}
