"""What the artifacts of one source share: its reading, its prepared graph and its calibration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from poolbuild import file_roles
from poolbuild.compiler.app.states import states_of
from poolbuild.compiler.contexts import capabilities_of
from poolbuild.compiler.parsed_source import read_source
from poolbuild.compiler.preparation import prepare, shared_options
from poolbuild.ir.decoder_inputs import DecoderInputs
from poolbuild.ir.graph import Graph
from poolbuild.ir.program import Program
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, Progress, Ranges, ReadOptions, Source
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.targets import TARGETS

if TYPE_CHECKING:
    from poolbuild.passes.feedback.statistics import Statistics


class Prepared(NamedTuple):
    """The graph that every target starts from, and the warnings from preparing it."""

    graph: Graph
    notes: list[str]
    # Those of the source's further signatures.
    others: Sequence[Graph] = ()


def prepared_of(model: ParsedModel, source: Source, options: ArtifactOptions) -> Prepared:
    notes: list[str] = []
    if not model.other_functions:
        graph = Graph(model.inputs, model.outputs, model.counts)
        return Prepared(prepare(graph, model, source, options, notes), notes)
    from poolbuild.compiler.signatures import prepare_each

    first, *others = prepare_each(model, source, options, notes)
    return Prepared(first, notes, others)


class SharedWork:
    """Each is made once, for all the targets and variants whose settings agree on it."""

    def __init__(
        self, threads: int = 1, report: Callable[[Progress], None] = lambda progress: None
    ) -> None:
        self._threads, self._report = threads, report
        self._models: dict[object, ParsedModel] = {}
        self._prepared: dict[object, Prepared] = {}
        self._decoders: dict[object, Program] = {}
        self._shrunk: dict[tuple[Graph, bool], Graph] = {}
        self._ranges: dict[object, Ranges] = {}
        self._statistics: dict[object, Statistics] = {}

    def model(self, source: Source, options: ReadOptions) -> ParsedModel:
        key = _files(source, file_roles.READ), options
        if key not in self._models:
            self._models[key] = read_source(source, options)
        return self._models[key]

    def prepared(
        self, source: Source, read_options: ReadOptions, options: ArtifactOptions
    ) -> Prepared:
        options = shared_options(options)
        key = _files(source, file_roles.PREPARED), read_options, options
        model = self.model(source, read_options)
        if model.other_functions:
            from poolbuild.compiler.signatures import refuse_settings_for_one

            refuse_settings_for_one(model, source, options)
        if key not in self._prepared:
            model.require_whole()
            self._prepared[key] = prepared_of(model, source, options)
        return self._prepared[key]

    def program(
        self, source: Source, read_options: ReadOptions, request: ArtifactRequest
    ) -> Program:
        prepared = self.prepared(source, read_options, request.options)
        model = self.model(source, read_options)
        return self.program_of(prepared, model, read_options, request.target, request.options)

    def program_of(
        self,
        prepared: Prepared,
        model: ParsedModel,
        read_options: ReadOptions,
        target_name: str,
        asked: ArtifactOptions,
    ) -> Program:
        graph, inputs, setting = prepared.graph, model.decoder, read_options.decoder
        if model.function and not inputs:
            from poolbuild.compiler.signatures import program_of_signatures

            return program_of_signatures([graph, *prepared.others], model, target_name, asked)
        if not (inputs and setting):
            return Program.of(graph, states_of(graph, asked))
        from poolbuild.passes.decoder import functions

        target = capabilities_of(target_name, TARGETS[target_name].used_options(asked))
        graph = self.for_kernels(graph, inputs, target_name, asked)
        key = graph, target.has_functions
        if key not in self._decoders:
            self._decoders[key] = (
                functions.decoder_program(graph, inputs, setting.prefill)
                if target.has_functions
                else functions.decoder_in_one_graph(graph, inputs)
            )
        return self._decoders[key]

    def for_kernels(
        self, graph: Graph, inputs: DecoderInputs, target_name: str, asked: ArtifactOptions
    ) -> Graph:
        """A decoder's prepared graph, made fit for 4 bits and for kernels that round inputs."""
        in_four_bits = "int4" in TARGETS[target_name].all_precisions(asked)
        if not (in_four_bits or TARGETS[target_name].is_dynamic(asked)):
            return graph
        from poolbuild.passes.decoder.outliers import with_outliers_shrunk

        if (key := (graph, in_four_bits)) not in self._shrunk:
            self._shrunk[key] = with_outliers_shrunk(graph, inputs, in_four_bits=in_four_bits)
        return self._shrunk[key]

    def ranges(self, source: Source, read_options: ReadOptions, options: ArtifactOptions) -> Ranges:
        from poolbuild.compiler.samples.measured_ranges import calibrate

        key = _calibration_key(source, read_options, options)
        if key not in self._ranges:
            model = self.model(source, read_options)
            self._ranges[key] = calibrate(model, source, options, self._threads, self._report)
        return self._ranges[key]

    def statistics(
        self, source: Source, read_options: ReadOptions, request: ArtifactRequest
    ) -> Statistics | None:
        """None if the artifact's weights are rounded without them."""
        model, options = self.model(source, read_options), request.options
        samples = len(file_roles.of_kinds(source.files, file_roles.SAMPLE))
        if not TARGETS[request.target].uses_statistics(options, read_options, samples > 1):
            return None
        from poolbuild.compiler.samples import measured_statistics as measured

        if (key := _calibration_key(source, read_options, options)) in self._statistics:
            return self._statistics[key]
        if inputs := model.decoder:
            graph = self.prepared(source, read_options, ArtifactOptions()).graph
            # To write many texts at once, it must take many tokens, and nothing from an encoder.
            if not inputs.new or any(port.name not in inputs.names for port in graph.inputs):
                return None
            graph = self.for_kernels(graph, inputs, request.target, options)
            save = partial(measured.save_those_of_own_text, graph, inputs)
        else:
            lacks_ranges = TARGETS[request.target].is_calibrated(options) and request.ranges is None
            keep = partial(self._ranges.__setitem__, key) if lacks_ranges else None
            save = partial(measured.save_those_of_samples, model, source, options, keep)
        made = measured.statistics_at(
            request.statistics, partial(save, self._threads, self._report)
        )
        return self._statistics.setdefault(key, made)


def _calibration_key(source: Source, read_options: ReadOptions, options: ArtifactOptions) -> object:
    return _files(source, file_roles.CALIBRATED), read_options, options.image_inputs, options.state


def _files(source: Source, roles: tuple[str, ...]) -> object:
    return frozenset(file_roles.of_kinds(source.files, *roles).items())
