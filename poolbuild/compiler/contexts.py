"""What the passes know besides the program, and what they leave for the writer."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from poolbuild.ir.axes import Permutation
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer
from poolbuild.ir.program import Program
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, Ranges, Source
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.faults import avoiding, steps_of
from poolbuild.passes.precision import Precision
from poolbuild.passes.precision.exact_halves import has_half_weights
from poolbuild.passes.precision.plan import Plan
from poolbuild.passes.quantize.roles import is_quantized
from poolbuild.readers.setting_matches import precisions_by_layer
from poolbuild.targets import TARGETS
from poolbuild.writers.base import Writer

if TYPE_CHECKING:
    from poolbuild.compiler.quantized_artifact import QuantizedArtifact
    from poolbuild.passes.feedback.statistics import Statistics


class Preparation(NamedTuple):
    """For the passes that all of a source's artifacts share."""

    source: Source
    options: ArtifactOptions
    notes: list[str]
    # Of the layers that the settings give one.
    precisions: dict[Layer, str]

    def layers_in(self, *precisions: str) -> set[Layer]:
        return {layer for layer, own in self.precisions.items() if own in precisions}


def writer_for(target: str) -> Writer:
    writer: Writer = importlib.import_module(TARGETS[target].writer).WRITER
    return writer


def capabilities_of(target: str, options: ArtifactOptions) -> Capabilities:
    writer, is_narrow = writer_for(target), options.precision not in ("fp32", None)
    safe = avoiding(writer.faults, writer.capabilities(options))
    return safe._replace(
        computes_in_half=TARGETS[target].computes_in_half and is_narrow,
        is_halved_by_apps=TARGETS[target].is_halved_by_apps,
    )


def plan_of(graphs: Iterable[Graph], options: ArtifactOptions) -> Plan:
    """`options` are a target's `used_options`."""
    names = {node.layer.name for graph in graphs for node in graph.nodes if node.layer}
    return Plan(options.precision or "fp32", precisions_by_layer(options, names))


class Conversion:
    """For the passes of one artifact."""

    def __init__(
        self,
        program: Program,
        target: str,
        options: ArtifactOptions,
        samples: Iterable[dict[str, Array]],
        ranges: Ranges | None,
        statistics: Statistics | None,
    ) -> None:
        self.source, self.target, self.samples = program, target, samples
        self.options = TARGETS[target].used_options(options)
        self.writer, self.capabilities = writer_for(target), capabilities_of(target, self.options)
        self.own_passes = {**self.writer.passes, **steps_of(self.writer.faults)}
        self.notes: list[str] = []
        # By a port's source name: the transpose from the artifact's layout back to the source's.
        self.inputs_turned: dict[str, Permutation] = {}
        self.outputs_turned: dict[str, Permutation] = {}
        self.precision = Precision()
        self.plan = plan_of(program.functions.values(), self.options)
        may_keep_halves = TARGETS[target].may_keep_halves(self.options)
        self.keeps_halves = may_keep_halves and has_half_weights(program.first)
        self.quantized: QuantizedArtifact | None = None
        if self.plan.quantizes or any(map(is_quantized, program.functions.values())):
            from poolbuild.compiler import quantized_artifact

            self.quantized = quantized_artifact.QuantizedArtifact(
                program.first,
                self.options,
                self.plan,
                self.capabilities,
                self.writer.integer_kernels,
                ranges,
                statistics,
                self.notes,
            )
