"""One error for all that keeps a model from being built, and not only for what is met first."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator

from poolbuild.compiler.drafts import draft_artifact
from poolbuild.compiler.preparation import prepare
from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.program import Program
from poolbuild.ir.sizes import symbols_in
from poolbuild.ir.specialising import specialised
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, ReadOptions, Source
from poolbuild.passes.lower.refusals import FLEXIBLE_INPUTS, TargetLacksError
from poolbuild.readers.constant_inputs import offer_of_constants
from poolbuild.readers.dispatch import hidden_layers
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.unread_layers import refusal_of


def whole_refusal(
    error: ModelError,
    model: ParsedModel,
    source: Source,
    options: ReadOptions,
    requests: Iterable[ArtifactRequest],
) -> ModelError:
    """Adds to a reader's refusal the layers that it hid, and what the targets lack for the rest."""
    error = copy.copy(error)
    if hidden := hidden_layers(source, options, model.unread):
        error.along_with(refusal_of(hidden, source))
    for request in requests:
        if lacks := lacks_in_what_was_read(model, source, request.target, request.options):
            error.along_with(lacks)
    return error


def lacks_in_what_was_read(
    model: ParsedModel, source: Source, target: str, options: ArtifactOptions
) -> TargetLacksError | None:
    if not model.loose_ends:
        return None
    counts = model.counts
    nodes = walk(model.loose_ends, sources=Graph([], [], counts).sources)
    given = [port.node for port in model.inputs]
    guessed = [x for x in nodes if isinstance(x.op, ops.Input) and x not in given]
    graph = Graph([*model.inputs, *_ports("in", guessed)], _ports("out", model.loose_ends), counts)
    # The settings that name ports or layers may name those that weren't read.
    plain = ArtifactOptions(options.precision, deployment_target=options.deployment_target)
    try:
        graph = prepare(graph, model, source, plain, [])
        draft_artifact(Program.of(graph), target, plain._replace(precision=None))
    except TargetLacksError as error:
        return all_lacks(error, graph, model, source, plain)
    except ModelError:
        pass
    return None


def _ports(side: str, nodes: Iterable[Node]) -> list[Port]:
    return [Port(x.origin.tensor or f"{side} {at}", x, x.dtype) for at, x in enumerate(nodes)]


def all_lacks(
    error: TargetLacksError,
    graph: Graph,
    model: ParsedModel,
    source: Source,
    options: ArtifactOptions,
) -> TargetLacksError:
    """Adds what flexible sizes hid from the target, and offers `constants` where that helps."""
    if error.lacks == [FLEXIBLE_INPUTS]:
        fixed = specialised(graph, {size: size.low for size in symbols_in(graph.input_sizes)})
        try:
            draft_artifact(Program.of(fixed), error.target, options._replace(precision=None))
        except TargetLacksError as more:
            remedy = f"{error.remedy}\n{more.remedy}"
            error = TargetLacksError(error.target, error.lacks + more.lacks, remedy, more.layers)
        except ModelError:
            pass
    if offer := offer_of_constants(source, _steering(model, error), model.counts):
        error.remedy = f"{error.remedy}\n{offer}"
    return error


def _steering(model: ParsedModel, error: TargetLacksError) -> Iterator[Node]:
    """The values that decide the refused layers' sizes, branches and turns."""
    graph = Graph(model.inputs, _ports("out", model.loose_ends), model.counts)
    refused = [node for node in graph.nodes if node.layer in error.layers]
    controls = {node.layer: node for node in refused if isinstance(node.op, ops.Control)}
    yield from (node.inputs[0] for node in controls.values())
    for node in refused:
        if node.layer not in controls:
            yield from graph.sources(node)[len(node.inputs) :]
    for count in model.counts.values():
        if count.layer in error.layers and count.layer not in controls:
            yield count
