"""From a source's graph to the draft of one artifact."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from poolbuild.compiler.images import with_real_images
from poolbuild.compiler.labels import as_classifier
from poolbuild.ir.axes import TO_NHWC, Permutation
from poolbuild.ir.graph import Graph
from poolbuild.ir.sizes import choices, shape_at
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, Ranges
from poolbuild.passes.layout.nhwc_ports import with_nhwc_ports
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.integers import fit_integers
from poolbuild.passes.lower.lowering import lower
from poolbuild.passes.lower.ports import with_port_types
from poolbuild.passes.pipeline import Passes, run_passes
from poolbuild.passes.precision import assign_precision
from poolbuild.passes.precision.forms import with_half_precision_forms
from poolbuild.passes.quantize.roles import is_quantized
from poolbuild.passes.simplify import simplify
from poolbuild.targets import QUANTIZED, TARGETS
from poolbuild.writers.base import Draft, Lowered, Rounding, Writer

if TYPE_CHECKING:
    from poolbuild.compiler.quantizing import Quantizing


def writer_for(target: str) -> Writer:
    writer: Writer = importlib.import_module(TARGETS[target].writer).WRITER
    return writer


def draft_artifact(
    graph: Graph,
    target: str,
    options: ArtifactOptions,
    samples: Iterable[dict[str, Array]] = (),
    ranges: Ranges | None = None,
) -> Draft:
    """`graph` is already prepared. `samples` are read only if they shape this artifact."""
    writer = writer_for(target)
    options = TARGETS[target].used_options(options)
    notes: list[str] = []
    capabilities, quantizing = writer.capabilities(options), None
    if options.precision in QUANTIZED or is_quantized(graph):
        from poolbuild.compiler.quantizing import Quantizing

        quantizing = Quantizing(graph, options, capabilities, writer.integer_kernels, notes)
        graph = run_passes(graph, quantizing.first_passes(ranges), "quantize")
    if capabilities.computes_in_half and options.precision != "fp32":
        graph = _safe_in_half_precision(graph, capabilities, samples, notes)
    # By a port's source name: the transpose from the artifact's layout back to the source's.
    inputs_turned: dict[str, Permutation] = {}
    outputs_turned: dict[str, Permutation] = {}
    if TARGETS[target].has_image_ports:
        graph = as_classifier(graph, target, notes)
        graph, turned_images = with_real_images(graph, target)
        inputs_turned = dict.fromkeys(turned_images, TO_NHWC)
    if options.layout == "nhwc":
        graph, turned = with_nhwc_ports(graph, notes)
        inputs_turned = {port.name: turned[port] for port in graph.inputs if port in turned}
        outputs_turned = {port.name: turned[port] for port in graph.outputs if port in turned}

    new = dict(options.rename)
    sides = [
        [p._replace(name=new.get(p.name, p.name)) for p in s] for s in (graph.inputs, graph.outputs)
    ]
    renamed = graph.with_ports(*sides)
    if quantizing:
        renamed = run_passes(renamed, quantizing.before_lowering(), "quantize")
    passes = _lowering_passes(writer, capabilities, quantizing, notes)
    lowered = _lowered(renamed, passes, capabilities, options, notes)
    draft = writer.write(lowered, options)
    inputs = {port.name: draft.inputs[new.get(port.name, port.name)] for port in graph.inputs}
    outputs = {port.name: draft.outputs[new.get(port.name, port.name)] for port in graph.outputs}
    for old, name in (inputs | outputs).items():
        if new.get(old, name) != name:
            notes.append(f"{target} can't use the name {new[old]!r}, so {old!r} is {name!r} there")
    port_axes = {inputs[name]: order for name, order in inputs_turned.items()}
    port_axes |= {outputs[name]: order for name, order in outputs_turned.items()}
    return draft._replace(
        inputs=inputs,
        outputs=outputs,
        warnings=list(dict.fromkeys(notes + draft.warnings)),
        lowered=lowered[0],
        port_axes=port_axes,
        precision=quantizing.precision_of(target) if quantizing else options.precision or "fp32",
        rounding=quantizing.rounding() if quantizing else Rounding(),
    )


def _safe_in_half_precision(
    graph: Graph, target: Capabilities, samples: Iterable[dict[str, Array]], notes: list[str]
) -> Graph:
    forms = partial(with_half_precision_forms, has_rms_norm=target.has_half_rms_norm)
    passes: Passes = {"choosing half-precision forms": forms}
    if samples:
        from poolbuild.passes.precision.measured import with_measured_layers_in_fp32

        measure = partial(with_measured_layers_in_fp32, samples=samples, notes=notes)
        passes = {**passes, "measuring the samples": measure}
    return run_passes(graph, passes, "precision")


def _lowering_passes(
    writer: Writer, target: Capabilities, quantizing: Quantizing | None, notes: list[str]
) -> Passes:
    return {
        "choosing port types": partial(with_port_types, target=target, notes=notes),
        "fitting integers": partial(fit_integers, target=target),
        **writer.before_lowering(target, notes),
        "lowering": partial(lower, target=target),
        **(quantizing.after_lowering() if quantizing else {}),
        **writer.after_lowering,
        **(quantizing.last_passes() if quantizing else {}),
    }


def _lowered(
    graph: Graph, passes: Passes, target: Capabilities, options: ArtifactOptions, notes: list[str]
) -> list[Lowered]:
    graphs = _one_for_each_listed_shape(graph) if target.lists_as_graphs else [graph]
    graphs = [run_passes(each, passes, target.target) for each in graphs]
    wanted = options.precision or "fp32"
    return [Lowered(each, assign_precision(each, wanted, target, notes)) for each in graphs]


def _one_for_each_listed_shape(graph: Graph) -> list[Graph]:
    by_shapes = {shape_at(graph.input_sizes, each): each for each in choices(graph.input_sizes)}
    if len(by_shapes) == 1:
        return [graph]
    from poolbuild.ir.specialising import specialised

    return [simplify(specialised(graph, choice)) for choice in by_shapes.values()]
