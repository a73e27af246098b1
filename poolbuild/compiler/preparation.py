"""From what a reader gives to the one graph that every target starts from."""

from __future__ import annotations

from collections.abc import Iterable

from poolbuild.compiler.images import normalizations, taking_pixels
from poolbuild.compiler.labels import with_labels
from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, Source
from poolbuild.passes.pipeline import run_passes
from poolbuild.passes.precision import keep_in_fp32
from poolbuild.passes.quantize.roles import is_quantized
from poolbuild.passes.recognise import recognise
from poolbuild.passes.simplify import simplify
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.setting_matches import layers_kept_in_fp32


def shared_options(options: ArtifactOptions) -> ArtifactOptions:
    """The options that `prepare` uses. Artifacts that agree in these share one prepared graph."""
    return ArtifactOptions(
        keeps_levels=options.keeps_levels,
        keep_fp32=options.keep_fp32,
        image_inputs=options.image_inputs,
        rename=options.rename,
    )


def prepare(
    graph: Graph, model: ParsedModel, source: Source, options: ArtifactOptions, notes: list[str]
) -> Graph:
    """Apply the settings that are the same for every target, then simplify and recognise."""
    try:
        _check_renames(graph, dict(options.rename))
        kept = _layers_named(model, options.keep_fp32)
        if is_quantized(graph):
            graph = _merged(graph, kept, options)
        graph = keep_in_fp32(graph, kept)
        graph = taking_pixels(graph, normalizations(graph, source, options, notes))
        if "labels" in source.files:
            graph = with_labels(graph, source.files["labels"])
    except ModelError as error:
        raise error.at(file=source.files["graph"].label) from None
    return run_passes(simplify(graph), {"finding composite ops": recognise}, "recognise")


def _merged(graph: Graph, kept: set[Layer], options: ArtifactOptions) -> Graph:
    """A quantised source. A layer that is to be in floats gets the weights that it stands for."""
    from poolbuild.passes.quantize.merging import merge_quantization
    from poolbuild.passes.quantize.weights import with_float_weights

    graph = run_passes(graph, {"merging quantised steps": merge_quantization}, "quantize")
    return with_float_weights(
        graph, lambda node, _: options.keeps_levels is False or node.layer in kept
    )


def samples_of(
    model: ParsedModel, source: Source, options: ArtifactOptions
) -> Iterable[dict[str, Array]]:
    """Inputs for the prepared graph, loaded one at a time. It is false if there are none."""
    if not any(role.startswith("sample:") for role in source.files):
        return ()
    from poolbuild.compiler.samples import load_sample, sample_files

    graph = model.graph()
    images = normalizations(graph, source, options, [])
    return (load_sample(file, graph, images) for file in sample_files(source))


def _layers_named(model: ParsedModel, patterns: tuple[str, ...]) -> set[Layer]:
    layers = {record.layer for record in model.layers} | {pool.layer for pool in model.pools}
    chosen = layers_kept_in_fp32(patterns, {layer.name for layer in layers})
    return {layer for layer in layers if layer.name in chosen}


def _check_renames(graph: Graph, renames: dict[str, str]) -> None:
    names = list(dict.fromkeys(port.name for port in (*graph.inputs, *graph.outputs)))
    for old in renames:
        if old not in names:
            raise ModelError(
                f"rename names {old!r}, and the inputs and outputs are {listing(names)}",
                did_you_mean(old, names, "use one of those names"),
            )
    new = [renames.get(name, name) for name in names]
    for name in new:
        if new.count(name) > 1:
            raise ModelError(f"rename gives two tensors the name {name!r}", "choose another name")
