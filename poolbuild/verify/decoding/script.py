"""The calls that a decoder is tried with, and what its source says that they should give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from poolbuild import file_roles
from poolbuild.errors import ModelError
from poolbuild.ir.decoder_inputs import USES_CACHE
from poolbuild.ir.graph import Graph
from poolbuild.ir.program import DECODE
from poolbuild.ir.sizes import fixed_shape, shape_at
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.ir.tensors import Array
from poolbuild.jobs import VerifyJob
from poolbuild.passes.decoder.functions import DecoderParts, prefill_name
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.sources import SOURCES
from poolbuild.verify.inputs.seeder import Feeds, Seeder
from poolbuild.verify.inputs.table_indices import indices_of
from poolbuild.verify.inputs.trial import Runtimes, run_source
from poolbuild.verify.inputs.trial_sizes import sizes_to_try
from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError

# How many steps follow each other where they are tried.
_STEPS = 3


class Call(NamedTuple):
    """One call of a function, for some tokens of the text."""

    function: str
    start: int
    length: int

    @property
    def places(self) -> slice:
        return slice(self.start, self.start + self.length)


class Script(NamedTuple):
    """A seeded text as long as the context."""

    tokens: Array
    # The inputs that stay the same throughout, such as an encoder's result.
    others: Feeds
    # One that starts at 0 starts a new text.
    calls: list[Call]
    # By the place of the token that each `decode` takes.
    logits: dict[int, Array]


def _calls_for(context: int, prefill: Sequence[int]) -> list[Call]:
    """Steps from an empty cache. Then each prefill at the start, and more up to the very end."""

    def steps(start: int, stop: int) -> Iterator[Call]:
        return (Call(DECODE, place, 1) for place in range(start, min(stop, context)))

    calls = list(steps(0, _STEPS)) if prefill else []
    for length in prefill[:-1]:
        calls += [Call(prefill_name(length), 0, length), *steps(length, length + _STEPS)]
    place = 0
    while lengths := [length for length in prefill if place + length < context]:
        length = lengths[-1]
        calls.append(Call(prefill_name(length), place, length))
        # Several steps follow the first prefill, and one each of the others.
        end = place + length
        place = end + (1 if place else _STEPS)
        calls += steps(end, place)
    return [*calls, *steps(place, context)]


def source_script(
    job: VerifyJob, model: ParsedModel, graph: Graph, runtimes: Runtimes, seed: int
) -> tuple[Script, str]:
    """Also names what ran the source. `graph` is the model's, once it is prepared."""
    inputs, setting = model.decoder, job.read_options.decoder
    assert inputs and setting
    if job.inputs:
        raise ModelError("a decoder is verified on a seeded text", "leave out --inputs")
    runtime_names: list[str] = []
    constants = dict(model.constants)

    def run(feeds: Feeds) -> Feeds:
        if not runtime_names:
            constants.update(_encoders_keys(job, model, feeds, runtimes))
        results, name = run_source(job, model._replace(constants=constants), feeds, runtimes)
        runtime_names.append(name)
        return results

    calls = _calls_for(inputs.context, setting.prefill if inputs.new else ())
    return _script(DecoderParts(graph, inputs), calls, run, seed), runtime_names[-1]


def _encoders_keys(job: VerifyJob, model: ParsedModel, feeds: Feeds, runtimes: Runtimes) -> Feeds:
    """What a merged decoder gives in its first call, for the later ones to take."""
    pairs = dict(model.decoder.encoded if model.decoder else ())
    module, path = SOURCES[job.source.format].runtime, job.source.files[file_roles.GRAPH].path
    if pairs and module:
        first = feeds | model.constants | {USES_CACHE: ~model.constants[USES_CACHE]}
        # Where the source's runtime fails, the reference takes over, and computes them itself.
        with suppress(RuntimeFailedError):
            given = runtimes(module).run(path, first, list(pairs.values()))
            return {name: given[output] for name, output in pairs.items()}
    return {}


def _script(
    parts: DecoderParts, calls: list[Call], run: Callable[[Feeds], Feeds], seed: int
) -> Script:
    """`run` runs the source. It gets as many tokens at once as it takes, in a cache that grows."""
    graph, inputs = parts.prober.graph, parts.prober.inputs
    tokens, others = _seeded(parts, seed)
    wanted = {call.start for call in calls if call.function == DECODE}
    logits: dict[int, Array] = {}
    ports = {port.name: port for port in graph.inputs}
    caches = {name: np.zeros(parts.prober.shape(ports[name].node, 0, 1)) for name in inputs.caches}
    for start in range(0, inputs.context, inputs.most_new):
        new = tokens[None, start : start + inputs.most_new]
        fed = {inputs.tokens: new, **parts.prober.counting_feeds(start, new.size)}
        results = run(others | caches | fed)
        caches = {name: results[present] for name, present in parts.presents.items()}
        rows = results[parts.logits.name].reshape(new.size, -1)
        logits |= {at: row.copy() for at, row in enumerate(rows, start) if at in wanted}
    return Script(tokens, others, calls, logits)


def _seeded(parts: DecoderParts, seed: int) -> tuple[Array, Feeds]:
    graph, inputs = parts.prober.graph, parts.prober.inputs
    others = [port for port in graph.inputs if port.name not in inputs.names]
    shapes = sizes_to_try(Graph(others, [])).typical if others else {}
    for port in (port for port in graph.inputs if port.name in inputs.names):
        shapes[port.name] = fixed_shape(shape_at(port.node.shape, inputs.at(1, 1)))
    sized = at_sizes_of(graph, {name: np.broadcast_to(0, shape) for name, shape in shapes.items()})
    ids = indices_of(sized, next(port.node for port in sized.inputs if port.name == inputs.tokens))
    words = int(ids.high[0]) + 1 if ids else fixed_shape(parts.logits.node.shape[-1:])[0]
    feeds = Seeder(sized).feeds(padding="no") if others else {}
    tokens = np.random.default_rng(seed).integers(0, words, inputs.context, np.int32)
    return tokens, {port.name: feeds[port.name] for port in others}
