"""Running a model's samples to find the ranges that `int8-full` rounds its tensors to."""

from __future__ import annotations

import threading
from collections.abc import Callable

from poolbuild.compiler.app.images import normalizations
from poolbuild.compiler.app.states import states_of
from poolbuild.compiler.preparation import prepare
from poolbuild.compiler.samples.feeds import sample_files
from poolbuild.compiler.samples.recording import Recording
from poolbuild.errors import ModelError
from poolbuild.jobs import ArtifactOptions, Progress, Ranges, Source, SourceFile
from poolbuild.passes.quantize.calibration import Calibrator
from poolbuild.passes.quantize.roles import is_weighted
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.threads import in_parallel


def calibrate(
    model: ParsedModel,
    source: Source,
    options: ArtifactOptions,
    threads: int = 1,
    report: Callable[[Progress], None] = lambda progress: None,
) -> Ranges:
    """It reads no options but `image-inputs` and `state`, so one result serves every target."""
    files, whole = sample_files(source), model.graph()
    if not files:
        table = f" in {source.settings_table}" if source.settings_table else ""
        raise ModelError(
            "int8-full is calibrated on real inputs, and the model has no samples",
            f'set samples = "samples/*.npz"{table}, or choose int8-dynamic, which needs none',
        )
    options = ArtifactOptions(image_inputs=options.image_inputs, state=options.state)
    images, graph = (
        normalizations(whole, source, options, []),
        prepare(whole, model, source, options, []),
    )
    recording = Recording(whole, images, states := states_of(whole, options))
    calibrator, lock = Calibrator(graph), threading.Lock()
    faults: dict[int, ModelError] = {}
    done = 0

    def measure(numbered: tuple[int, SourceFile]) -> None:
        nonlocal done
        number, file = numbered
        try:
            if not faults:
                calibrator.add(recording.load(file))
        except ModelError as error:
            faults[number] = error.at(file=file.label)
        with lock:
            done += 1
            report(Progress(done, len(files)))

    report(Progress(0, len(files)))
    in_parallel(measure, list(enumerate(files)), 1 if states else threads)
    if faults:
        raise faults[min(faults)]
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
