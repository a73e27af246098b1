"""Giving a model's samples to something that measures them, with progress."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence

from poolbuild.compiler.app.images import normalizations
from poolbuild.compiler.app.states import states_of
from poolbuild.compiler.preparation import prepare
from poolbuild.compiler.samples.recording import Recording
from poolbuild.errors import ModelError
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, Progress, Source, SourceFile
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.threads import in_parallel


class SampleRuns:
    """It reads no options but `image-inputs` and `state`, so one result serves every target."""

    def __init__(self, model: ParsedModel, source: Source, options: ArtifactOptions) -> None:
        options = ArtifactOptions(image_inputs=options.image_inputs, state=options.state)
        whole = model.graph()
        images = normalizations(whole, source, options, [])
        self.graph = prepare(whole, model, source, options, [])
        self.states = states_of(whole, options)
        self._recording = Recording(whole, images, self.states)

    def each(
        self,
        files: Sequence[SourceFile],
        measure: Callable[[int, Mapping[str, Array]], object],
        threads: int,
        report: Callable[[Progress], None],
    ) -> None:
        """`measure` is given a sample's number and its inputs. The first fault is raised."""
        faults: dict[int, ModelError] = {}
        lock, done = threading.Lock(), 0

        def run(number: int) -> None:
            nonlocal done
            try:
                if not faults:
                    measure(number, self._recording.load(files[number]))
            except ModelError as error:
                faults[number] = error.at(file=files[number].label)
            with lock:
                done += 1
                report(Progress(done, len(files)))

        report(Progress(0, len(files)))
        in_parallel(run, range(len(files)), 1 if self.states else threads)
        if faults:
            raise faults[min(faults)]
