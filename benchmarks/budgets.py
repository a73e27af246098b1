"""Whether `max-error` holds on unseen inputs, and what it costs in bytes and in time.

The error is `verify`'s measure, in LiteRT against onnxruntime, on real inputs that the build didn't
see. The rivals are ai-edge-quantizer's files, and ours with the layers that cost most in
`keep-fp32`, by `verify`'s ranking. With names, only those models are measured.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.published import from_corpus, from_zoo_or_hub
from benchmarks.quantized import MODELS, googles_file
from poolbuild.compiler import compile as compiler
from poolbuild.compiler.samples.error_budget import Settlement, settle
from poolbuild.compiler.shared_work import SharedWork
from poolbuild.errors import ModelError
from poolbuild.ir.running import run_graph
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, CompileJob, SourceFile
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.rounding import costs
from tests.support.compiling import read_options_of, source_of
from tests.support.manual import heading, row
from tests.support.onnx_nets import onnxruntime_session
from tests.support.real_inputs import real_inputs

# Each model's inputs, its sizes, the precision that it starts from, and its budgets.
BUDGETS = {
    "resnet50": ("pictures", {}, "int8-full", (0.1, 0.05, 0.02)),
    "mobilenet_v3_large": ("pictures", {}, "int8-full", (0.1, 0.05, 0.02)),
    "minilm": ("sentences", MODELS["minilm"][1], "int8-dynamic", (0.04, 0.02, 0.01)),
    "openseeface-detect": ("faces", {"sizes": {"batch_size": 1}}, "int8-full", (0.2, 0.1, 0.03)),
}
UNSEEN = 60


def inputs_of(kind):
    """The samples' files, and unseen inputs. Only samples show a face, so they are mirrored."""
    folder = real_inputs() / ("pictures" if kind == "faces" else kind)
    samples = sorted(folder.glob("calibration/*.npz"))
    unseen = [dict(np.load(path)) for path in sorted(folder.glob("trial/*.npz"))[:UNSEEN]]
    if kind == "faces":
        mirrored = (np.load(path)["input"][..., ::-1].copy() for path in samples)
        unseen[: len(samples)] = ({"input": x} for x in mirrored)
    return samples, unseen


def outputs_in_litert(path, inputs):
    interpreter = Interpreter(str(path), num_threads=1)
    run = interpreter.get_signature_runner()

    def levels(value, port):
        scale, zero = port["quantization"]
        value = np.clip(np.rint(value / scale) + zero, -128, 127) if scale else value
        return value.astype(port["dtype"])

    taken, given = run.get_input_details(), run.get_output_details()
    for feeds in inputs:
        results = run(**{name: levels(feeds[name], port) for name, port in taken.items()})
        grids = {name: given[name]["quantization"] for name in results}
        yield {
            x: (results[x].astype("f") - zero) * (step or 1) for x, (step, zero) in grids.items()
        }


class Bench:
    """One model's files. They share one reading and one calibration."""

    def __init__(self, name, path, folder):
        kind, settings, self.precision, self.budgets = BUDGETS[name]
        self.samples, self._unseen = inputs_of(kind)
        self._expected = list(map(onnxruntime_session(path), self._unseen))
        self._source, self._read = source_of(path), read_options_of(**settings)
        self._source.files.update({f"sample:{x.name}": SourceFile(x, x.name) for x in self.samples})
        self._folder, self._shared = folder, SharedWork()

    def built(self, settling=lambda *given: Settlement(given[3].options), **options):
        """By default with no budget at all."""
        path = self._folder / f"{len(list(self._folder.iterdir()))}.tflite"
        request = ArtifactRequest("tflite", path, ArtifactOptions(**options))
        with mock.patch.object(compiler, "settle", settling):
            job = CompileJob(self._source, self._read, (request,))
            (made,) = compiler.compile_model(job, self._shared).results
        if isinstance(made, ModelError):
            sys.exit(str(made))
        return path

    def figures(self, path):
        """Its size in MB, and its error."""
        actual, expected = list(outputs_in_litert(path, self._unseen)), self._expected
        pairs = ([np.array([x[name] for x in y]) for y in (actual, expected)] for name in actual[0])
        error = max(np.abs(own - exact).max() / np.abs(exact).max() for own, exact in pairs)
        return path.stat().st_size / 1e6, float(error)

    def searched(self, budget):
        """The figures, and the search's processor time."""
        times = []

        def timed(*given):
            times.append(time.process_time())
            settlement = settle(*given)
            times.append(time.process_time())
            return settlement

        path = self.built(timed, precision=self.precision, max_error=budget)
        return *self.figures(path), times[1] - times[0]

    def seconds_for_a_pass(self):
        graph = self._shared.model(self._source, self._read).graph()
        started = time.process_time()
        for path in self.samples:
            run_graph(graph, np.load(path))
        return time.process_time() - started

    def with_layers_kept(self):
        """The figures with none, and then with half as many again each time."""
        request = ArtifactRequest("tflite", self._folder, ArtifactOptions(self.precision))
        with mock.patch.object(compiler, "settle", lambda *given: Settlement(request.options)):
            draft, _ = compiler.draft_request(self._source, self._read, request, self._shared)
        graph = self._shared.model(self._source, self._read).graph()
        trial = mock.Mock(Trial, graph=graph, source_feeds=dict(np.load(self.samples[0])))
        with mock.patch.multiple(costs, _NAMED=None, _FEWEST_RUNS=len(graph.nodes)):
            ranked = costs.costliest_layers(trial, draft.rounding)
        count = 0
        while count < len(ranked):
            yield self.figures(self.built(precision=self.precision, keep_fp32=ranked[:count]))
            count += count // 2 + 3


def compare(name, path, folder):
    bench = Bench(name, path, folder)
    floats = bench.built(precision="fp32")
    whole = floats.stat().st_size / 1e6, 0
    precisions = dict.fromkeys(["int8-dynamic", bench.precision])
    googles = (googles_file(floats, x, bench.samples[0].parent) for x in precisions)
    rivals = [*bench.with_layers_kept(), whole], [*map(bench.figures, googles), whole]
    one_pass = bench.seconds_for_a_pass()
    for budget in bench.budgets:
        size, error, seconds = bench.searched(budget)
        sizes = [min(own for own, theirs in rival if theirs <= error) for rival in rivals]
        cells = name, budget, f"{error:.3f}", *(f"{x:.2f}" for x in (size, *sizes))
        print(row(*cells, f"{seconds / one_pass:.0f}"), flush=True)


def main(names):
    sizes = "MB", "With `keep-fp32`", "The peer's"
    print(heading("Model", "`max-error`", "Unseen error", *sizes, "Search, in passes"))
    for name in names or BUDGETS:
        is_an_app = name == "openseeface-detect"
        if source := from_corpus(f"apps/{name}") if is_an_app else from_zoo_or_hub(name):
            with tempfile.TemporaryDirectory() as folder:
                compare(name, source, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
