"""The ops: one table per family."""

from poolbuild.readers.mmdnn.operators import (
    elementwise,
    learned,
    local_response,
    movement,
    pooling,
    resize,
)

RULES = {
    **elementwise.RULES,
    **learned.RULES,
    **local_response.RULES,
    **movement.RULES,
    **pooling.RULES,
    **resize.RULES,
}
