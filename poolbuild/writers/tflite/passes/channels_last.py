"""Bringing images into NHWC. The ops that work in any layout are lowered once that is settled."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.passes.layout.transposes import to_channels_last
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.lowering import rewrite_to_native

# The ops that these formats have in NHWC alone.
_CHANNELS_LAST = (
    ops.Conv,
    ops.ConvTranspose,
    ops.DepthToSpace,
    ops.DynamicResize,
    ops.Lrn,
    ops.Pool,
    ops.PRelu,
    ops.Resize,
)


def with_native_layers(graph: Graph, target: Capabilities, notes: list[str]) -> Graph:
    return rewrite_to_native(graph, target, postponed="any_layout")


def with_channels_last(graph: Graph) -> Graph:
    return to_channels_last(graph, lambda node: isinstance(node.op, _CHANNELS_LAST))
