"""The passes that an ML Program needs."""

from poolbuild.passes.base import plain
from poolbuild.passes.lower.fusing import fuse_norm_parameters
from poolbuild.writers.coreml.passes.scalar_ports import without_scalar_ports

PASSES = {
    "giving scalar ports an axis": without_scalar_ports,
    "fusing norms": plain(fuse_norm_parameters),
}
