"""On iOS 16, depth_to_space is reported to give zeros in half precision."""

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.jobs import ArtifactOptions
from poolbuild.writers.coreml.versions import wanted_ios


def gives_zeros(node: Node, options: ArtifactOptions) -> bool:
    is_such = isinstance(node.op, ops.DepthToSpace) and node.op.mode == "DCR"
    return is_such and options.precision != "fp32" and wanted_ios(options, 0) < 17
