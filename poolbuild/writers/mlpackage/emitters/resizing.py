"""Resizing, by whole factors or to a size."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed, is_flexible
from poolbuild.writers.mlpackage.builder import MilBuilder
from poolbuild.writers.mlpackage.emitters.table import OPS

_SAMPLING = {
    "half_pixel": "UNALIGN_CORNERS",
    "align_corners": "STRICT_ALIGN_CORNERS",
    "asymmetric": "DEFAULT",
}


@OPS.emits(ops.Resize, when=lambda node, op: _whole_factors(node, op, "repeat"))
def upsample_nearest(out: MilBuilder, node: Node, op: ops.Resize) -> None:
    out.emit(
        node, "upsample_nearest_neighbor", x=node.inputs[0], **_whole_factors(node, op, "repeat")
    )


def _is_fixed_bilinear(node: Node, op: ops.Resize) -> bool:
    return not is_flexible(node.shape[2:]) and op.common_form(node.inputs[0].shape) in _SAMPLING


@OPS.emits(ops.Resize, when=_is_fixed_bilinear)
def resize_bilinear(out: MilBuilder, node: Node, op: ops.Resize) -> None:
    out.emit(
        node,
        "resize_bilinear",
        x=node.inputs[0],
        target_size_height=fixed(node.shape[2]),
        target_size_width=fixed(node.shape[3]),
        sampling_mode=_SAMPLING[op.common_form(node.inputs[0].shape) or ""],
    )


@OPS.emits(
    ops.Resize, when=lambda node, op: _whole_factors(node, op, "half_pixel", "align_corners")
)
def upsample_bilinear(out: MilBuilder, node: Node, op: ops.Resize) -> None:
    aligns = op.common_form(node.inputs[0].shape) == "align_corners"
    factors = _whole_factors(node, op, "half_pixel", "align_corners")
    centres = {"half_pixel_centers": not aligns} if out.ios >= 16 else {}
    out.emit(
        node, "upsample_bilinear", x=node.inputs[0], align_corners=aligns, **centres, **factors
    )


def _whole_factors(node: Node, op: ops.Resize, *forms: str) -> dict[str, int]:
    factors = op.whole_factors(node.inputs[0].shape)
    if not factors or op.common_form(node.inputs[0].shape) not in forms:
        return {}
    return {"scale_factor_height": factors[2], "scale_factor_width": factors[3]}


@OPS.emits(ops.DynamicResize, when=lambda node, op: op.form in _SAMPLING, since=17)
def dynamic_resize(out: MilBuilder, node: Node, op: ops.DynamicResize) -> None:
    out.emit(
        node,
        "resize",
        x=node.inputs[0],
        shape=node.inputs[1],
        resized_dims=out.integer("resized_dims", 2, "uint32"),
        interpolation_mode="LINEAR",
        sampling_mode=_SAMPLING[op.form],
    )
