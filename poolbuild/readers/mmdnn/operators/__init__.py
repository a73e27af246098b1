"""The ops: one table per family."""

from poolbuild.readers.mmdnn.operators import (
    elementwise,
    learned,
    local_response,
    movement,
    pooling,
    resizing,
)

RULES = {
    **elementwise.RULES,
    **learned.RULES,
    **local_response.RULES,
    **movement.RULES,
    **pooling.RULES,
    **resizing.RULES,
}
