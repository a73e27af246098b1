"""Finding the statistics that weights are rounded by: on samples, or on a decoder's own text."""

from __future__ import annotations

import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from poolbuild.compiler.samples.feeds import sample_files
from poolbuild.compiler.samples.measured_ranges import calibrate
from poolbuild.compiler.samples.sample_runs import SampleRuns
from poolbuild.ir.decoder_inputs import DecoderInputs
from poolbuild.ir.graph import Graph
from poolbuild.ir.running import Evaluator, in_double, run_graph
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, Progress, Ranges, Source
from poolbuild.passes.feedback.correlations import spreads_of
from poolbuild.passes.feedback.layer_inputs import LayerInputs
from poolbuild.passes.feedback.statistics import Statistics, save_statistics
from poolbuild.readers.parsed_model import ParsedModel


def statistics_at(path: Path | None, save: Callable[[IO[bytes], IO[bytes]], None]) -> Statistics:
    """Reads them if they are there. Otherwise `save` is given their file, and one for scratch."""
    if path and path.exists():
        return Statistics(path.open("rb"))
    folder = path.parent if path else None
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with tempfile.TemporaryFile(dir=folder) as scratch:
        save(file, scratch)
    if path:
        file.seek(0)
        with (unfinished := path.with_suffix(".part")).open("wb") as copy:
            shutil.copyfileobj(file, copy)
        unfinished.rename(path)
    return Statistics(file)


def save_those_of_samples(
    model: ParsedModel,
    source: Source,
    options: ArtifactOptions,
    keep_ranges: Callable[[Ranges], None] | None,
    threads: int,
    report: Callable[[Progress], None],
    file: IO[bytes],
    scratch: IO[bytes],
) -> None:
    """Every other sample is left out, so that the error is measured on unseen inputs too.

    With `keep_ranges`, the same runs calibrate those.
    """
    files, runs = sample_files(source), SampleRuns(model, source, options)
    given = LayerInputs(runs.graph, len(files) // 2, scratch)

    def evaluator_of(number: int) -> Evaluator:
        return given.recording(in_double) if number % 2 else in_double

    def measure(number: int, feeds: Mapping[str, Array]) -> None:
        if number % 2:
            run_graph(at_sizes_of(runs.graph, feeds), feeds, evaluator_of(number))

    if keep_ranges:
        keep_ranges(calibrate(model, source, options, threads, report, evaluator_of))
    else:
        runs.each(files, measure, threads, report)
    save_statistics(file, spreads_of(given, threads), {})


def save_those_of_own_text(
    graph: Graph,
    inputs: DecoderInputs,
    threads: int,
    report: Callable[[Progress], None],
    file: IO[bytes],
    scratch: IO[bytes],
) -> None:
    from poolbuild.passes.decoder.self_calibration import save_own_statistics

    lock, done = threading.Lock(), -1

    def advance(total: int) -> None:
        nonlocal done
        with lock:
            done += 1
            report(Progress(done, total))

    save_own_statistics(graph, inputs, file, scratch, threads, advance)
