"""Optimum's merged decoder, in which one If holds the first call and the later ones.

Only the first computes an encoder's keys and values, and only the later ones use the cache. So the
source is read once for each, and those keys take the place of the later calls' inputs.
"""

from __future__ import annotations

from poolbuild.ir.decoder_inputs import USES_CACHE
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.jobs import ReadOptions, Source
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.parsed_model import ParsedModel


def with_the_encoders_keys(later: ParsedModel, source: Source, options: ReadOptions) -> ParsedModel:
    inputs, given = later.decoder, {port.name for port in later.outputs}
    if not inputs or later.refusal:
        return later
    others = (port.name for port in later.inputs if port.name not in inputs.names)
    encoded = {x: y for x in others if (y := x.replace("past_key_values", "present")) in given}
    if not encoded:
        return later
    constants = {**dict(options.constants), USES_CACHE: False}
    first = read_model(source, options._replace(constants=tuple(constants.items())))
    own = {port.name: port.node for port in later.inputs}
    shared = {port.node: own[port.name] for port in first.inputs}
    made = _substituted(first.graph(), shared)
    results = {port.name: port.node for port in made.outputs}
    keys = {own[past]: results[present] for past, present in encoded.items()}
    outputs = [port for port in later.outputs if port.name not in encoded.values()]
    taken = [port for port in later.inputs if port.name not in encoded]
    graph = _substituted(Graph(taken, outputs), keys)
    decoder = inputs._replace(encoded=tuple(encoded.items()))
    return later._replace(inputs=taken, outputs=list(graph.outputs), decoder=decoder)


def _substituted(graph: Graph, nodes: dict[Node, Node]) -> Graph:
    return graph.rebuilt(lambda x, inputs: nodes.get(x) or x.with_inputs(inputs))
