"""The Fourier transform, and the parts of its result. A complex tensor is a tuple of those two."""

from __future__ import annotations

from poolbuild.ir import causes, compose, ops
from poolbuild.ir.fourier import fourier_transform
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import mismatch
from poolbuild.readers.common.parameters import ints_in
from poolbuild.readers.tflite.registry import Call, reads


@reads("RFFT2D")
def real_transform(call: Call, x: Node, lengths: Node) -> Node:
    sizes = ints_in(lengths)
    if x.rank < 2 or len(sizes) != 2 or min(sizes) < 1:
        raise mismatch(f"lengths of {list(sizes)} don't suit a tensor of {list(x.shape)}")
    rows, down = compose.stack([x], x.rank), x.rank - 2
    spectrum = fourier_transform(rows, sizes[1], is_inverse=False, is_one_sided=True)
    # Converters write a transform along one axis as that of a single row.
    if (x.shape[down], sizes[0]) != (1, 1):
        columns = compose.move_axis(spectrum, down, down + 1)
        columns = fourier_transform(columns, sizes[0], is_inverse=False, is_one_sided=False)
        spectrum = compose.move_axis(columns, down, down + 1)
    parts = compose.split(spectrum, x.rank, [1, 1])
    return apply(ops.Tuple(), *(compose.squeeze(part, [x.rank]) for part in parts))


@reads("REAL", "IMAG", "COMPLEX_ABS", takes_complex=True)
def part(call: Call, x: Node) -> Node:
    if not isinstance(x.op, ops.Tuple):
        raise mismatch(f"it takes complex numbers, and is given {x.dtype}")
    real, imaginary = x.inputs
    if call.type != "COMPLEX_ABS":
        return real if call.type == "REAL" else imaginary
    size = compose.unary("sqrt", real * real + imaginary * imaginary)
    return compose.precise(size, real, imaginary, cause=causes.SQUARES)
