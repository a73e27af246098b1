"""The passes that Core AI needs."""

from poolbuild.passes.base import plain
from poolbuild.passes.lower.fusing import fuse_norm_parameters
from poolbuild.writers.aimodel.passes.attention import with_four_axes_for_attention
from poolbuild.writers.aimodel.passes.channel_norms import fuse_channel_norms

PASSES = {
    "fusing norms": plain(fuse_norm_parameters),
    "fusing channel norms": plain(fuse_channel_norms),
    "giving attention four axes": plain(with_four_axes_for_attention),
}
