"""Random numbers."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.compose import floats
from poolbuild.ir.nodes import Node
from poolbuild.writers.mlpackage.builder import MilBuilder
from poolbuild.writers.mlpackage.emitters.table import OPS

_PARAMETERS = {"normal": ("mean", "stddev"), "uniform": ("low", "high")}


@OPS.emits(ops.Random)
def random(out: MilBuilder, node: Node, op: ops.Random) -> None:
    """A seed of -1 stands for none."""
    standard = dict(zip(_PARAMETERS[op.distribution], map(floats, (0, 1)), strict=True))
    out.emit(node, op.name, shape=node.inputs[0], seed=op.whole_seed or -1, **standard)
