"""How far an artifact may be from its source, at each precision."""

from __future__ import annotations

from typing import Literal, NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.targets import ERROR_LIMITS, QUANTIZED
from poolbuild.writers.base import Rounding


class Tolerances(NamedTuple):
    """The three limits that an artifact is held to."""

    precision: str
    # An output's largest difference over its largest value. Rounding builds up on the way there.
    outputs: float
    # The same for each channel, row and column of an output, beyond what rounding explains.
    parts: float
    # And for those of one layer's result, on the artifact's own inputs to that layer.
    layer: float
    # Whether rounding may take a few of an output's elements beyond `outputs`.
    allows_outliers: bool = False
    # What the artifact has quantised. That explains differences, as other rounding does.
    rounding: Rounding = Rounding()
    # How its runtime sums products, where that is coarser than the precision.
    sums: Literal["", "by Winograd", "in half"] = ""

    def within(self, budget: float | None) -> Tolerances:
        """With the `max-error` setting, which loosens no check on a single layer."""
        return self.replaced_by(budget)._replace(layer=self.layer)

    def replaced_by(self, tolerance: float | None) -> Tolerances:
        """With the `tolerance` setting: outputs are held to it, and no check is stricter."""
        if tolerance is None:
            return self
        return self._replace(
            outputs=tolerance,
            parts=max(self.parts, tolerance),
            layer=max(self.layer, tolerance),
            allows_outliers=False,
        )


_OF_ONE_LAYER = {"fp32": 1e-3, "fp16": 5e-3, **dict.fromkeys(QUANTIZED, 1e-2)}
TOLERANCES = {
    name: Tolerances(name, limit, limit, _OF_ONE_LAYER[name], allows_outliers=name != "fp32")
    for name, limit in ERROR_LIMITS.items()
}
# A pool alone has no weights to round, and nothing before it.
_HALF_POOL = Tolerances("fp16", 1e-2, 1e-2, 5e-3)
POOL_TOLERANCES = dict.fromkeys(TOLERANCES, _HALF_POOL) | {"fp32": TOLERANCES["fp32"]}
# Winograd's method rounds some hundred times as coarsely as a plain sum in fp32 does.
_WINOGRAD_OUTPUTS = 0.02


def suits_winograd(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Conv) or op.groups > 1:
        return False
    return all(w.kernel > 1 and w.stride == w.dilation == 1 for w in op.windows[-2:])


def with_winograd(limits: Tolerances, graph: Graph) -> Tolerances:
    """Only the outputs' limit rises. Their parts still need an explanation for every difference."""
    if not any(map(suits_winograd, graph.nodes)):
        return limits
    return limits._replace(outputs=max(limits.outputs, _WINOGRAD_OUTPUTS), sums="by Winograd")
