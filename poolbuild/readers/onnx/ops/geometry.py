"""ONNX's window attributes, which convolution and pooling share."""

from __future__ import annotations

from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, mismatch
from poolbuild.ir.windows import Rounding, Window, same_pads, slide
from poolbuild.readers.onnx.registry import Ints, one_of


def per_axis(name: str, values: Ints, length: int, default: int) -> Ints:
    if values and len(values) != length:
        raise mismatch(f"{name} is {list(values)}, where the input calls for {length} values")
    return values or (default,) * length


def padding_mode(auto_pad: str) -> str:
    mode: str = one_of(
        "auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    )
    return mode


def windows_of(
    x: Node,
    kernel: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int = 0,
) -> tuple[Window, ...]:
    rank = len(kernel)
    if not kernel or x.rank != rank + 2:
        raise mismatch(f"a kernel of {list(kernel)} doesn't suit an input of {list(x.shape)}")
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    explicit, mode = per_axis("pads", pads, 2 * rank, 0), padding_mode(auto_pad)
    # With auto_pad, the specification's formulas give one output size for both roundings.
    rounding: Rounding = "up" if ceil_mode and mode == "NOTSET" else "down"
    windows = []
    for axis, size in enumerate(x.shape[2:]):
        pair: tuple[Size, Size] = (explicit[axis], explicit[axis + rank])
        if mode != "NOTSET":
            span = (kernel[axis] - 1) * dilations[axis] + 1
            same = same_pads(size, span, strides[axis], extra_at_end=mode == "SAME_UPPER")
            implied = (0, 0) if mode == "VALID" else same
            if any(explicit) and pair != implied:
                raise mismatch(f"auto_pad is {mode}, and pads says otherwise: {list(pads)}")
            pair = implied
        windows.append(slide(size, kernel[axis], strides[axis], dilations[axis], pair, rounding))
    return tuple(windows)
