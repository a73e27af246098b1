"""The passes of an artifact whose source or precision is quantised, and what they have rounded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from poolbuild.errors import listing
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import Grid
from poolbuild.jobs import ArtifactOptions, Ranges
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision.plan import Plan
from poolbuild.passes.quantize.activations import with_grids
from poolbuild.passes.quantize.equalising import equalised, without_names
from poolbuild.passes.quantize.kernel_forms import with_kernel_forms, with_ties_left_to_kernels
from poolbuild.passes.quantize.kernels import to_integer_kernels
from poolbuild.passes.quantize.levels import (
    with_levels_as_arithmetic,
    with_quantized_ports,
    with_rounding_as_arithmetic,
)
from poolbuild.passes.quantize.roles import has_grids, is_weighted
from poolbuild.passes.quantize.weights import (
    WeightQuantizer,
    without_unheld_weights,
)
from poolbuild.targets import QUANTIZED, TARGETS
from poolbuild.writers.base import IntegerKernels, Rounding

if TYPE_CHECKING:
    from poolbuild.passes.feedback.statistics import Statistics


class QuantizedArtifact:
    """Each method is a pass, which gives the graph back where it has nothing to do."""

    def __init__(
        self,
        source: Graph,
        options: ArtifactOptions,
        plan: Plan,
        target: Capabilities,
        kernels: IntegerKernels | None,
        ranges: Ranges | None,
        statistics: Statistics | None,
        notes: list[str],
    ) -> None:
        self._source, self._options, self._notes = source, options, notes
        self._plan, self._precision, self._ranges = plan, plan.usual, ranges
        self._kernels, self._target = kernels, target
        self._weights = WeightQuantizer(plan, self._target, statistics)
        self._grids: dict[str, Grid] = {}

    def with_grids(self, graph: Graph) -> Graph:
        if self._ranges is None:
            return graph
        graph, self._weights.input_factors, changed = equalised(graph, self._ranges)
        graph, self._grids = with_grids(graph, self._ranges, self._plan)
        return without_names(graph, changed)

    def with_quantized_ports(self, graph: Graph) -> Graph:
        return with_quantized_ports(graph) if self._target.has_quantized_ports else graph

    def with_levels_as_arithmetic(self, graph: Graph) -> Graph:
        return with_levels_as_arithmetic(graph)

    def with_quantized_weights(self, graph: Graph) -> Graph:
        graph = self._weights(graph) if self._plan.quantizes else graph
        if layers := self._weights.lacking_four_bits:
            self._notes.append(
                f"{self._target.target} has no 4-bit form of {listing(layers)}, "
                "so those weights have 8 bits"
            )
        return graph

    def without_kernels(self, graph: Graph) -> Graph:
        if not self._kernels or self._kernels.allow_control_flow or not graph.has_control_flow:
            return graph
        if has_grids(graph):
            self._notes.append(
                f"{self._target.target} has no integer kernels for a model with branches or loops, "
                "and computes in floats"
            )
        return with_rounding_as_arithmetic(graph)

    def with_kernel_forms(self, graph: Graph) -> Graph:
        if not self._kernels:
            return graph
        graph, has_average_pool = self._kernels.with_weights(graph), self._kernels.has_average_pool
        if has_average_pool:
            graph = with_ties_left_to_kernels(graph, self._target, self._kernels.levels_for(graph))
        return with_kernel_forms(graph, target=self._target, has_average_pool=has_average_pool)

    def with_recurrent_weights(self, graph: Graph) -> Graph:
        has_recurrent_layers = any(isinstance(x.op, ops.Recurrent) for x in self._source.nodes)
        is_needed = has_recurrent_layers and self._plan.quantizes
        return self._weights(graph) if is_needed else graph

    def without_unheld_weights(self, graph: Graph) -> Graph:
        return without_unheld_weights(graph, target=self._target, notes=self._notes)

    def with_integer_kernels(self, graph: Graph) -> Graph:
        if not self._kernels:
            return graph
        graph = to_integer_kernels(
            graph, self._kernels.result_grid, self._kernels.levels_for(graph)
        )
        layers = {
            node.layer.name: None
            for node in graph.nodes
            if node.layer and is_weighted(node) and node.inputs[1].quantized
            if isinstance(node.inputs[0].op, ops.AsFloats)
            if self._plan.of(node) == "int8-full" or not self._plan.has("int8-full")
        }
        if layers:
            self._notes.append(
                f"{self._target.target} has no integer kernel for {listing(layers)} as quantised, "
                "and computes there in floats"
            )
        return graph

    def rounding(self) -> Rounding:
        target, bits = TARGETS[self._target.target], self._weights.bits
        is_all_dynamic = target.has_low_memory_mode and target.is_dynamic(self._options)
        return Rounding(
            {layer.name: own for layer, own in bits.items()},
            frozenset(x.name for x in (bits if is_all_dynamic else self._weights.dynamic)),
            self._grids,
        )

    def precision(self) -> str:
        """For the manifest: the precision that was asked for, or else that of the source."""
        own = _precision_of(self._source)
        if self._precision in QUANTIZED or not own or self._options.keeps_levels is False:
            return self._precision
        nearest = TARGETS[self._target.target].precision(self._options._replace(precision=own))
        return nearest if nearest in QUANTIZED else self._precision


def _precision_of(graph: Graph) -> str | None:
    """The precision that describes a quantised graph best, or None if it holds only floats."""
    if has_grids(graph):
        return "int8-full"
    positions = ((node, node.op.core.weights_input) for node in graph.nodes)
    weights = [x for node, at in positions if at is not None and (x := node.inputs[at].quantized)]
    if any(x.is_dynamic for x in weights):
        return "int8-dynamic"
    return "int4" if any(x.bits == 4 for x in weights) else "int8" if weights else None
