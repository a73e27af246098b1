"""Choosing the trials for a model. They are made one at a time, so memory doesn't grow."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from itertools import count, cycle, repeat

import numpy as np

from poolbuild.compiler.app.images import normalizations
from poolbuild.compiler.app.states import states_of
from poolbuild.compiler.manifest.single_pool import pool_graph
from poolbuild.compiler.samples.feeds import given_feeds, load_sample, sample_files
from poolbuild.compiler.samples.recording import Recording, zero_states
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.ir.sizes import symbols_in
from poolbuild.ir.specialising import specialised
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, SourceFile, VerifyJob
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.verify.inputs.calls import calls_in_a_row
from poolbuild.verify.inputs.evidence import Clarity, clarity, expected_to_vary
from poolbuild.verify.inputs.input_patterns import LOUD, NOISE, PATTERNS, Pattern
from poolbuild.verify.inputs.padding_masks import PADDINGS
from poolbuild.verify.inputs.seeder import Feeds, Seeder
from poolbuild.verify.inputs.switches import switch_settings
from poolbuild.verify.inputs.trial import Runtimes, SourceRunner, Trial, at_sizes, by_reference
from poolbuild.verify.inputs.trial_sizes import Shapes, Sizes, sizes_to_try
from poolbuild.verify.inputs.work import work_of

_MOST_TABLE_RUNS = 512
# The work of a model that is also tried on loud noise, and of one that is tried on one input only.
_LIGHT, _HEAVY = 1 << 24, 1 << 28


def model_trials(
    job: VerifyJob, options: ArtifactOptions, model: ParsedModel, runtimes: Runtimes
) -> Iterator[Trial]:
    whole = model.graph()
    source, states = _runner(job, options, model, runtimes), states_of(whole, options)
    if job.inputs:
        feeds = given_feeds(job.inputs, whole, source.images, zero_states(whole, states))
        trial = _of_file(source, feeds, job.inputs)
        # These were picked by hand, and a constant answer may be just what is to be checked.
        yield trial._replace(telling=frozenset(trial.expected), label="")
        return
    sizes, files = sizes_to_try(whole), sample_files(job.source)
    recording = Recording(whole, source.images, states)
    yield from _of_samples(source, recording, files, sizes) if files else _seeded(source, sizes)
    yield from _through_tables(source, max(sizes.every, key=_elements))


def model_calls(
    job: VerifyJob, options: ArtifactOptions, model: ParsedModel, runtimes: Runtimes
) -> list[Trial]:
    """For a model with states. Real inputs are repeated as often as it takes."""
    whole = model.graph()
    source, states = _runner(job, options, model, runtimes), states_of(whole, options)
    zeros = zero_states(whole, states)
    inputs: Iterator[Feeds]
    if job.inputs:
        inputs = repeat(given_feeds(job.inputs, whole, source.images, zeros))
    elif files := sample_files(job.source):
        inputs = cycle(load_sample(file, whole, source.images, zeros) for file in files)
    else:
        _, graph = source.at(sizes_to_try(whole).typical)
        seeder = Seeder(graph, source.images)
        pattern, _ = _telling_trials(source, graph, seeder)
        inputs = (seeder.feeds(pattern, seed) for seed in count())
    return calls_in_a_row(source, states, inputs)


def _runner(
    job: VerifyJob, options: ArtifactOptions, model: ParsedModel, runtimes: Runtimes
) -> SourceRunner:
    return SourceRunner(
        job, model, normalizations(model.graph(), job.source, options, []), runtimes
    )


def pool_trials(job: VerifyJob, model: ParsedModel, index: int) -> Iterator[Trial]:
    tried = set()
    for shapes in sizes_to_try(Graph(model.inputs, [])).every:
        sized = at_sizes(job, model, shapes)
        graph = pool_graph(sized.pools[index])
        # What is still open is a number of regions that the data decides.
        graph = specialised(graph, {s: min(s.high, 3) for s in symbols_in(graph.input_sizes)})
        if graph.input_sizes not in tried:
            tried.add(graph.input_sizes)
            feeds = Seeder(graph).feeds()
            expected = by_reference(graph, feeds)
            trial = Trial(graph, (), feeds, feeds, expected, is_flexible=sized is not model)
            yield trial._replace(telling=frozenset(expected))


def _of_file(source: SourceRunner, feeds: Feeds, file: SourceFile) -> Trial:
    try:
        return source.trial(feeds, file.label)._replace(file=file.label)
    except ModelError as error:
        raise ModelError(error.cause, "save values that the model takes", file=file.label) from None


def _of_samples(
    source: SourceRunner, recording: Recording, files: list[SourceFile], sizes: Sizes
) -> Iterator[Trial]:
    untried, first = sizes.every, None
    for file in files:
        trial = _of_file(source, recording.load(file), file)
        shapes = {name: x.shape for name, x in trial.feeds.items()}
        untried = [each for each in untried if each != shapes]
        first = first or trial
        yield trial._replace(telling=_telling(trial, first) | _telling(trial, None))
    # Samples seldom span a flexible model's sizes, so the first is cut or repeated to each.
    if first and all(x.size for x in first.feeds.values()):
        for shapes in untried:
            feeds = {name: _resized(x, shapes[name]) for name, x in first.feeds.items()}
            with contextlib.suppress(ModelError):  # Indices that suit only the sample's own sizes.
                yield source.trial(feeds, f"a resized {first.file}")


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return array


def _seeded(source: SourceRunner, sizes: Sizes) -> Iterator[Trial]:
    _, graph = source.at(sizes.typical)
    seeder = Seeder(graph, source.images)
    pattern, trials = _telling_trials(source, graph, seeder)
    yield from trials
    for padding in PADDINGS if seeder.has_padding else ():
        with contextlib.suppress(ModelError):  # A count of unpadded places is used as an index.
            trial = source.trial(
                seeder.feeds(pattern, 2, padding), f"inputs with {padding} padding"
            )
            yield trial._replace(is_padded=True, telling=_telling(trial, trials[0]))
    for name, value in switch_settings(graph):
        feeds = seeder.feeds(pattern, 4)
        feeds[name] = np.full_like(feeds[name], value)
        with contextlib.suppress(ModelError):  # That branch doesn't suit the other inputs.
            trial = source.trial(feeds, f"inputs with {name} = {value}")
            yield trial._replace(telling=_telling(trial, trials[0]))
    for least, feeds in seeder.with_counts(pattern):
        with contextlib.suppress(ModelError):  # It is an index after all.
            trial = source.trial(feeds, f"integers from {least:,} up")
            yield trial._replace(stands_alone=True, telling=_telling(trial, trials[0]))
    if seeder.follows_patterns and work_of(graph) <= _LIGHT:
        yield source.for_layers(seeder.feeds(LOUD, 3), LOUD.name)._replace(is_extreme=True)
    for shapes in (each for each in sizes.every if each != sizes.typical):
        feeds = Seeder(source.at(shapes)[1], source.images).feeds(pattern)
        yield source.trial(feeds, _label(pattern))


def _telling_trials(
    source: SourceRunner, graph: Graph, seeder: Seeder
) -> tuple[Pattern, list[Trial]]:
    """For each output, the first trial in which it is at its clearest, and the best pattern."""
    names = expected_to_vary(graph)
    nodes = {port.name: port.node for port in graph.outputs}
    # This one also raises the error of a source that takes no input at all.
    first = source.trial(seeder.feeds(NOISE), "")
    other = source.trial(seeder.feeds(NOISE, 1), "") if work_of(graph) < _HEAVY else None
    best: dict[str, tuple[Clarity, Trial]] = {}
    totals: dict[Pattern, int] = {}
    for pattern in (each for each in PATTERNS if seeder.parameters or not each.parameters):
        try:
            trial = first if pattern is NOISE else source.trial(seeder.feeds(pattern), pattern.name)
        except ModelError:  # The pattern led to an index outside its table.
            continue
        trial = trial._replace(telling=_telling(trial, other))
        totals[pattern] = 0
        for name in names:
            is_telling = name in trial.telling
            level = clarity(trial.expected[name], nodes[name]) if is_telling else Clarity.SILENT
            totals[pattern] += level
            if name not in best or level > best[name][0]:
                best[name] = level, trial
        if all(level == Clarity.CLEAR for level, _ in best.values()):
            break
    chosen = {id(trial): trial for _, trial in best.values()}
    return max(totals, key=totals.__getitem__, default=NOISE), list(chosen.values()) or [first]


def _telling(trial: Trial, other: Trial | None) -> frozenset[str]:
    """The outputs that say something, and not the same as in the other trial.

    Without another to differ from, an output may instead vary within itself.
    """

    def varies(name: str, x: Array) -> bool:
        if other:
            return not np.array_equal(x, other.expected[name], x.dtype.kind == "f")
        return x.size < 2 or bool((x != x.flat[0]).any())

    return frozenset(
        name
        for name, node, *_ in trial.graph.outputs
        if clarity(trial.expected[name], node) and varies(name, trial.expected[name])
    )


def _through_tables(source: SourceRunner, shapes: Shapes) -> Iterator[Trial]:
    _, graph = source.at(shapes)
    seeder = Seeder(graph, source.images)
    if not seeder.lookups:
        return
    needed = seeder.runs_to_cover_tables
    runs = min(needed, _MOST_TABLE_RUNS)
    remark = f"{runs / needed:.0%} of its largest table's rows were read" if runs < needed else ""
    for feeds in seeder.through_tables(runs):
        trial = source.for_layers(feeds, "other rows of its tables")
        yield trial._replace(lookups=seeder.lookups, remark=remark)


def _label(pattern: Pattern) -> str:
    return "" if pattern is NOISE else pattern.name


def _elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))
