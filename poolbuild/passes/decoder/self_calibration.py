"""Measuring a decoder's layers on text that it writes itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import IO

from poolbuild.ir import ops
from poolbuild.ir.decoder_inputs import DecoderInputs
from poolbuild.ir.graph import Graph
from poolbuild.ir.sizes import fixed
from poolbuild.ir.specialising import specialised
from poolbuild.ir.tensors import Array
from poolbuild.passes.decoder.functions import DecoderParts, Rewriter
from poolbuild.passes.decoder.own_text import SideBySide, levels_of_layers, own_texts
from poolbuild.passes.decoder.sensitivity import cost_of, squared_gradients, without_caches
from poolbuild.passes.feedback.correlations import spreads_of
from poolbuild.passes.feedback.layer_inputs import LayerInputs
from poolbuild.passes.feedback.statistics import Spread, save_statistics
from poolbuild.threads import in_parallel

# The texts are written in this many batches, each with its own seed, whatever the threads.
_BATCHES = 2
_TEXTS_IN_A_BATCH, _LONGEST_TEXT = 48, 80
# A narrow model needs fewer tokens: this many for each input of its widest layer.
_TOKENS_FOR_AN_INPUT = 5
# The gradients are taken on this many texts of each batch.
_TEXTS_FOR_GRADIENTS = 3


def save_own_statistics(
    graph: Graph,
    inputs: DecoderInputs,
    file: IO[bytes],
    scratch: IO[bytes],
    threads: int,
    report: Callable[[int], None],
) -> None:
    """`report` is given the number of steps: at the start, and after each."""
    assert inputs.new
    whole, _ = Rewriter(DecoderParts(graph, inputs)).graph()
    whole = whole.with_ports(whole.inputs, whole.outputs[:1])
    step = specialised(whole, {inputs.new: _TEXTS_IN_A_BATCH})
    layers = {x.layer.name: x for x in step.nodes if x.layer and isinstance(x.op, ops.Linear)}
    widest = max((fixed(x.inputs[1].shape[1]) for x in layers.values()), default=1)
    length = -(-_TOKENS_FOR_AN_INPUT * widest // (_BATCHES * _TEXTS_IN_A_BATCH))
    length = min(max(length, 4), _LONGEST_TEXT, inputs.context)
    at_once = without_caches(specialised(whole, {inputs.new: length}))
    given, levels = LayerInputs(step, _BATCHES, scratch), levels_of_layers(step)
    total = _BATCHES * (length + _TEXTS_FOR_GRADIENTS) + len(given.readers)

    def advance() -> None:
        report(total)

    def batch(seed: int) -> Iterator[dict[str, Array]]:
        evaluate = given.recording(SideBySide(step, levels, length))
        texts = own_texts(step, evaluate, length, seed, advance)
        del evaluate
        for number, tokens in enumerate(texts[:_TEXTS_FOR_GRADIENTS]):
            yield squared_gradients(at_once, tokens, (seed + 1) * len(texts) + number)
            advance()

    advance()
    batches = in_parallel(lambda seed: list(batch(seed)), range(_BATCHES), threads)
    by_text, costs = [squares for each in batches for squares in each], dict[str, float]()

    def costed() -> Iterator[tuple[list[str], Spread | None]]:
        for names, spread in spreads_of(given, threads, are_of_own_text=True):
            for name in names:
                if spread and name in by_text[0]:
                    squares = sum((x[name] for x in by_text[1:]), by_text[0][name])
                    costs[name] = cost_of(layers[name], spread, squares)
            yield names, spread
            advance()

    save_statistics(file, costed(), costs)
