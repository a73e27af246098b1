"""Which of MMdnn's parsers wrote a graph, by the attributes that each one leaves behind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from poolbuild.readers.mmdnn.stored_nodes import NodeDef

# Only these tell a fact that the graph lacks.
Framework: TypeAlias = Literal["caffe", "coreml", "paddle", "tensorflow"]

# The parser for Caffe writes no others, and every other parser one more at least.
_CAFFE_POOL = {"_output_shapes", "kernel_shape", "pads", "pooling_type", "strides"}
_CAFFE_CONVOLUTION = {"_output_shapes", "group", "kernel_shape", "pads", "strides", "use_bias"}


def framework_of(nodes: Sequence[NodeDef]) -> Framework | None:
    """None if the graph comes from another framework, or doesn't show which."""
    if any(map(_is_from_tensorflow, nodes)):
        return "tensorflow"
    convolutions = [set(node.attributes) for node in nodes if node.op in ("Conv", "ConvTranspose")]
    if any("dilation" in names for names in convolutions):
        return "paddle"
    if any("isDeconvolution" in names for names in convolutions):
        return "coreml"
    # A pool alone doesn't tell, as the parser for Core ML may write the same.
    pools = (set(node.attributes) for node in nodes if node.op == "Pool")
    if _CAFFE_CONVOLUTION in convolutions and all(names == _CAFFE_POOL for names in pools):
        return "caffe"
    return None


def _is_from_tensorflow(node: NodeDef) -> bool:
    # Keras and CNTK state types too, but their parsers have no LRN.
    return not {"data_format", "scope"}.isdisjoint(node.attributes) or (
        node.op == "LRN" and "dtype" in node.attributes
    )
