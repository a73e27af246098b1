"""The ops: one table per family."""

from poolbuild.readers.mmdnn.operators import elementwise, learned, movement, pooling

RULES = {**elementwise.RULES, **learned.RULES, **movement.RULES, **pooling.RULES}
