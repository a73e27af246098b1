"""Reading a source, with the records that the manifest shows."""

from __future__ import annotations

from poolbuild import file_roles
from poolbuild.ir.decoder_inputs import USES_CACHE
from poolbuild.ir.graph import Graph
from poolbuild.jobs import ReadAhead, ReadOptions, Source
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.parsed_model import ParsedModel

# At most one model, which waits for the batch that needs it.
_read_ahead: dict[object, ParsedModel] = {}


def read_ahead(hint: ReadAhead) -> None:
    _read_ahead[_identity(*hint)] = read_source(*hint)


def _identity(source: Source, options: ReadOptions) -> object:
    """The files' signatures are part of it, so an edit since the hint is seen."""
    return frozenset(file_roles.of_kinds(source.files, *file_roles.READ).items()), options


def read_source(source: Source, options: ReadOptions) -> ParsedModel:
    ready = _read_ahead.get(_identity(source, options))
    _read_ahead.clear()
    if ready:
        return ready
    model = read_model(source, options)
    if model.decoder and USES_CACHE in model.constants:
        from poolbuild.compiler.merged_decoder import with_the_encoders_keys

        model = with_the_encoders_keys(model, source, options)
    return without_means_of_norms(model)


def without_means_of_norms(model: ParsedModel) -> ParsedModel:
    """A reader takes a mean over the last axes for a global pool, but one inside a norm is none."""
    means = [pool for pool in model.pools if pool.kind == "average" and "global" in pool.resolved]
    graph = Graph(model.inputs, model.outputs, model.counts)
    if not means or not any(node.op.name in ("sqrt", "pow") for node in graph.nodes):
        return model
    from poolbuild.passes.recognise.norms import steps_of_norms

    steps = steps_of_norms(graph)
    inside = {pool.layer: pool.outputs[0].op for pool in means if pool.outputs[0] in steps}
    layers = [
        record._replace(op=op.name, params=op.params())
        if (op := inside.get(record.layer))
        else record
        for record in model.layers
    ]
    return model._replace(layers=layers, pools=[p for p in model.pools if p.layer not in inside])
