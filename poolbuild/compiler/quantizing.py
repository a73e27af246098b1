"""The passes that a quantised artifact takes, in their places among the others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from poolbuild.errors import listing
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import Grid
from poolbuild.jobs import ArtifactOptions, Ranges
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.pipeline import Passes
from poolbuild.passes.quantize.activations import with_grids
from poolbuild.passes.quantize.kernel_forms import with_kernel_forms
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


class Quantizing:
    """For one artifact, whose source is quantised or whose precision is."""

    def __init__(
        self,
        graph: Graph,
        options: ArtifactOptions,
        target: Capabilities,
        kernels: IntegerKernels | None,
        notes: list[str],
    ) -> None:
        self._source, self._options, self._notes = graph, options, notes
        self._precision = options.precision or "fp32"
        self._kernels, self._target = kernels, target
        self._lacks_kernels = bool(
            kernels and graph.has_control_flow and not kernels.allow_control_flow
        )
        self._weights = WeightQuantizer(self._precision, target)
        self._grids: dict[str, Grid] = {}

    def first_passes(self, ranges: Ranges | None) -> Passes:
        """These go by the source's names for tensors, so they come before any other."""
        passes: dict[str, Callable[[Graph], Graph]] = {}
        if ranges is not None:
            passes["rounding tensors to grids"] = partial(self._with_grids, ranges=ranges)
        if self._target.has_quantized_ports:
            passes["giving ports their grids"] = with_quantized_ports
        return {**passes, "writing out levels": with_levels_as_arithmetic}

    def _with_grids(self, graph: Graph, ranges: Ranges) -> Graph:
        graph, self._grids = with_grids(graph, {name: (low, high) for name, low, high in ranges})
        return graph

    def before_lowering(self) -> Passes:
        passes: dict[str, Callable[[Graph], Graph]] = {}
        if self._precision in QUANTIZED:
            passes["quantising weights"] = self._with_quantized_weights
        if self._lacks_kernels:
            passes["writing out rounding"] = self._without_kernels
        if not self._kernels:
            return passes
        forms = partial(
            with_kernel_forms, target=self._target, has_average_pool=self._kernels.has_average_pool
        )
        return {
            **passes,
            "fitting weights to kernels": self._kernels.with_weights,
            "fitting steps to kernels": forms,
        }

    def _with_quantized_weights(self, graph: Graph) -> Graph:
        graph = self._weights(graph)
        if layers := self._weights.lacking_four_bits:
            self._notes.append(
                f"{self._target.target} has no 4-bit form of {listing(layers)}, "
                "so those weights have 8 bits"
            )
        return graph

    def _without_kernels(self, graph: Graph) -> Graph:
        if has_grids(graph):
            self._notes.append(
                f"{self._target.target} has no integer kernels for a model with branches or loops, "
                "and computes in floats"
            )
        return with_rounding_as_arithmetic(graph)

    def after_lowering(self) -> Passes:
        has_recurrent_layers = any(isinstance(x.op, ops.Recurrent) for x in self._source.nodes)
        is_needed = has_recurrent_layers and self._precision in QUANTIZED
        return {
            **({"quantising recurrent weights": self._weights} if is_needed else {}),
            "dequantising weights": partial(
                without_unheld_weights, target=self._target, notes=self._notes
            ),
        }

    def last_passes(self) -> Passes:
        return {"choosing integer kernels": self._to_kernels} if self._kernels else {}

    def _to_kernels(self, graph: Graph) -> Graph:
        assert self._kernels
        graph = to_integer_kernels(
            graph, self._kernels.result_grid, self._kernels.levels_for(graph)
        )
        layers = {
            node.layer.name: None
            for node in graph.nodes
            if node.layer and is_weighted(node) and node.inputs[1].quantized
            if isinstance(node.inputs[0].op, ops.AsFloats)
        }
        if layers:
            self._notes.append(
                f"{self._target.target} has no integer kernel for {listing(layers)} as quantised, "
                "and computes there in floats"
            )
        return graph

    def rounding(self) -> Rounding:
        return Rounding(
            {layer.name: bits for layer, bits in self._weights.bits.items()},
            frozenset(layer.name for layer in self._weights.dynamic),
            self._grids,
        )

    def precision_of(self, target: str) -> str:
        """For the manifest: the precision that was asked for, or else that of the source."""
        own = _precision_of(self._source)
        if self._precision in QUANTIZED or not own or self._options.keeps_levels is False:
            return self._precision
        nearest = TARGETS[target].precision(self._options._replace(precision=own))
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
