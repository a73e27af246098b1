"""Running a model's samples to find the ranges that `int8-full` rounds its tensors to."""

from __future__ import annotations

from collections.abc import Callable

from poolbuild.compiler.samples.feeds import sample_files
from poolbuild.compiler.samples.sample_runs import SampleRuns
from poolbuild.errors import ModelError
from poolbuild.ir.running import Evaluator, in_double
from poolbuild.jobs import ArtifactOptions, Progress, Ranges, Source
from poolbuild.passes.quantize.calibration import Calibrator
from poolbuild.passes.quantize.roles import is_weighted
from poolbuild.readers.parsed_model import ParsedModel


def calibrate(
    model: ParsedModel,
    source: Source,
    options: ArtifactOptions,
    threads: int = 1,
    report: Callable[[Progress], None] = lambda progress: None,
    evaluator_of: Callable[[int], Evaluator] = lambda number: in_double,
) -> Ranges:
    """`evaluator_of` a sample's number lets something else measure in the same runs."""
    files = sample_files(source)
    if not files:
        table = f" in {source.settings_table}" if source.settings_table else ""
        raise ModelError(
            "int8-full is calibrated on real inputs, and the model has no samples",
            f'set samples = "samples/*.npz"{table}, or choose int8-dynamic, which needs none',
        )
    runs = SampleRuns(model, source, options)
    graph, states, calibrator = runs.graph, runs.states, Calibrator(runs.graph)
    runs.each(files, lambda at, feeds: calibrator.add(feeds, evaluator_of(at)), threads, report)
    ranges = calibrator.ranges()
    tensors = {port.name: port.node.origin.tensor or "" for port in (*graph.inputs, *graph.outputs)}
    for old, new in ((tensors[state.input], tensors[state.output]) for state in states):
        # What the last sample gives is fed at a later call too.
        if old in ranges and new in ranges:
            ranges[old] = min(ranges[old][0], ranges[new][0]), max(ranges[old][1], ranges[new][1])
    given = [
        ranges.get(node.inputs[0].origin.tensor or "") for node in graph.nodes if is_weighted(node)
    ]
    if next(filter(None, given), None) == (0, 0):
        raise ModelError(
            "the samples give the model's first layer nothing but zeros, so they show no range",
            "save real inputs",
            file=files[0].label,
        )
    return tuple((name, low, high) for name, (low, high) in ranges.items())
