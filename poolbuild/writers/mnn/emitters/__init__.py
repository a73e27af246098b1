"""The ops that MNN has natively."""

from poolbuild.writers.mnn.emitters import (  # noqa: F401 (they fill OPS)
    arithmetic,
    control_flow,
    gelu,
    images,
    integer_kernels,
    movement,
    recurrent,
    selection,
)
from poolbuild.writers.mnn.emitters.table import OPS

__all__ = ["OPS"]
