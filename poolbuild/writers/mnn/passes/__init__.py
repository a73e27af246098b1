"""The passes that MNN needs, and what its builder works out about a whole graph."""

from poolbuild.passes.base import OwnPass, plain
from poolbuild.passes.lower.fusing import fuse_norm_parameters, fuse_transposed_products
from poolbuild.passes.lower.lowering import rewrite_to_native
from poolbuild.writers.mnn.passes.pixel_rows import run_linear_layers_on_images
from poolbuild.writers.mnn.passes.products import keep_rows_packed, multiply_by_shared_tables

PASSES: dict[str, OwnPass] = {
    "fusing norms": plain(fuse_norm_parameters),
    "multiplying by shared tables": plain(multiply_by_shared_tables),
    "running linear layers on images": plain(run_linear_layers_on_images),
    "lowering layers": lambda graph, target, notes: rewrite_to_native(graph, target),
    "keeping rows packed": plain(keep_rows_packed),
    "fusing transposes": plain(fuse_transposed_products),
}
