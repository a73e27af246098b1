"""The passes that both dialects need."""

from poolbuild.passes.base import plain
from poolbuild.writers.tflite.passes.channels_last import with_channels_last, with_native_layers
from poolbuild.writers.tflite.passes.fusion import fuse_activations

PASSES = {
    "lowering layers": with_native_layers,
    "moving channels last": plain(with_channels_last),
    "fusing activations": plain(fuse_activations),
}
