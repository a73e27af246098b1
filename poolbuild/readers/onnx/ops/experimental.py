"""Ops that ONNX withdrew or never had, in models from CNTK, WinMLTools and tf2onnx."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.compose import crop, floats, unary
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import mismatch
from poolbuild.readers.onnx.registry import Call, Floats, Ints, reads


@reads("ImageScaler", since=1)
def image_scaler(call: Call, x: Node, *, bias: Floats = (), scale: float = 1.0) -> Node:
    return (
        apply(ops.ScaleShift(), x, floats([scale] * len(bias)), floats(bias)) if bias else x * scale
    )


@reads("Affine", since=1)
def affine(call: Call, x: Node, *, alpha: float = 1.0, beta: float = 0.0) -> Node:
    return x * alpha + beta


@reads("ScaledTanh", since=1)
def scaled_tanh(call: Call, x: Node, *, alpha: float, beta: float) -> Node:
    return unary("tanh", x * beta) * alpha


@reads("Crop", since=1)
def crop_(call: Call, x: Node, *, border: Ints, scale: Ints = ()) -> Node:
    if x.rank != 4 or len(border) != 4 or len(scale) not in (0, 2):
        raise mismatch(f"a border of {list(border)} doesn't suit an input of {list(x.shape)}")
    left, top, right, bottom = border
    sizes = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return crop(x, (0, 0, top, left), (*x.shape[:2], *sizes))


@reads("Erfc")
def erfc(call: Call, x: Node) -> Node:
    """tf2onnx writes Keras's GELU with it."""
    call.step.distrust_runtime("onnxruntime has no Erfc")
    return 1 - unary("erf", x)
