"""The handlers of ONNX's ops, one module per family. Importing this registers them all."""

from poolbuild.readers.onnx.ops import (
    activations,
    arithmetic,
    attention,
    convolution,
    einsum,
    elements,
    experimental,
    indexing,
    normalization,
    pooling,
    reductions,
    resize,
    sequences,
    shapes,
    values,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "convolution",
    "einsum",
    "elements",
    "experimental",
    "indexing",
    "normalization",
    "pooling",
    "reductions",
    "resize",
    "sequences",
    "shapes",
    "values",
]
