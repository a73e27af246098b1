"""From what a reader gives to the one graph that every target starts from."""

from __future__ import annotations

from collections.abc import Iterable

from poolbuild import file_roles
from poolbuild.compiler.app.images import normalizations
from poolbuild.compiler.app.names import check_renames
from poolbuild.compiler.app.states import states_of
from poolbuild.compiler.contexts import Preparation
from poolbuild.compiler.invariants import AS_READ
from poolbuild.compiler.pipeline import FOR_THE_SOURCE
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer
from poolbuild.ir.program import Program
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, Source
from poolbuild.passes.base import run_passes
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.setting_matches import check_layer_patterns, precisions_by_layer


def shared_options(options: ArtifactOptions) -> ArtifactOptions:
    """The options that `prepare` uses. Artifacts that agree in these share one prepared graph."""
    return ArtifactOptions(
        keeps_levels=options.keeps_levels,
        keep_fp32=options.keep_fp32,
        layer_precision=options.layer_precision,
        image_inputs=options.image_inputs,
        rename=options.rename,
        state=options.state,
    )


def prepare(
    graph: Graph, model: ParsedModel, source: Source, options: ArtifactOptions, notes: list[str]
) -> Graph:
    """Apply the settings that are the same for every target, then simplify and recognise."""
    try:
        check_renames(graph, dict(options.rename))
        if model.decoder and options.state:
            raise ModelError(
                "decoder and state are both set", "drop state: a decoder finds its own"
            )
        context = Preparation(source, options, notes, _layers_named(model, options))
        prepared = run_passes(Program.of(graph), FOR_THE_SOURCE, context, "source", AS_READ).first
        # A fault in the setting is the source's, whatever the target.
        states_of(prepared, options)
        return prepared
    except ModelError as error:
        raise error.at(file=source.files[file_roles.GRAPH].label) from None


def _layers_named(model: ParsedModel, options: ArtifactOptions) -> dict[Layer, str]:
    layers = {record.layer for record in model.layers} | {pool.layer for pool in model.pools}
    names = {layer.name for layer in layers}
    check_layer_patterns(options, names)
    chosen = precisions_by_layer(options, names)
    return {layer: chosen[layer.name] for layer in layers if layer.name in chosen}


def samples_of(
    model: ParsedModel, source: Source, options: ArtifactOptions
) -> Iterable[dict[str, Array]]:
    """Inputs for the prepared graph, loaded one at a time. It is false if there are none."""
    if not file_roles.of_kinds(source.files, file_roles.SAMPLE):
        return ()
    from poolbuild.compiler.samples.feeds import sample_files
    from poolbuild.compiler.samples.recording import Recording

    graph = model.graph()
    images = normalizations(graph, source, options, [])
    return map(Recording(graph, images, states_of(graph, options)).load, sample_files(source))
