"""The passes that an ONNX file needs."""

from poolbuild.passes.base import plain
from poolbuild.passes.lower.fusing import fuse_norm_parameters
from poolbuild.writers.onnx.passes.max_pools import share_max_pools

PASSES = {"fusing norms": plain(fuse_norm_parameters), "sharing max pools": plain(share_max_pools)}
