"""Calibration: its errors, its place in the cache, its progress and its bytes."""

import ast
import gc
import time
import tracemalloc

import numpy as np
import pytest

from poolbuild.compiler.samples.measured_ranges import calibrate
from tests.support.calibration import built_on_two_processors, calibrations
from tests.support.compiling import Artifact, options_of, read, source_of
from tests.support.quantized_nets import NETS, resnet, save_samples

SETTINGS = 'targets = ["tflite", "mnn"]\nprecision = "int8-full"\nsamples = "models/samples/*"\n'


@pytest.fixture
def project(project):
    resnet().save(project.root / "models")
    save_samples(resnet(), project.root / "models/samples", 5)
    project.configure(SETTINGS)
    return project


def test_it_runs_once_for_all_targets_and_again_only_for_other_samples(project):
    assert calibrations(project) == [("net", done, 5) for done in range(6)]
    project.configure(SETTINGS.replace("mnn", "onnx") + 'keep-fp32 = ["head"]\nlayout = "nhwc"')
    assert calibrations(project) == []
    assert project.outputs() == project.clean_build()
    before = project.outputs()["net.tflite"]
    np.savez(project.root / "models/samples/0.npz", x=3 * resnet().feeds["x"])
    assert calibrations(project)[-1] == ("net", 5, 5)
    assert project.outputs()["net.tflite"] != before


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros((1, 3, 8, 8))}, "the model takes [1, 3, 24, 24]"),
        ({"x": np.full((1, 3, 24, 24), np.nan)}, "holds NaN"),
        ({"x": np.full((1, 3, 24, 24), np.inf)}, "NaN or infinity"),
        ({"y": np.zeros(1), "z": np.zeros(1)}, "no numbers for the input 'x'"),
    ],
)
def test_an_unfit_sample_is_named(arrays, cause, project):
    np.savez(project.root / "models/samples/3.npz", **arrays)
    (model,) = project.build().models
    assert model.error.startswith("models/samples/3.npz") and cause in model.error


def test_two_threads_never_parse_the_headers_of_samples_at_once(tmp_path, monkeypatch):
    """Before Python 3.11.8 that raises a SystemError now and then."""
    path, parse, events = resnet().save(tmp_path), ast.literal_eval, []

    def slow_parse(text):
        events.append("start")
        time.sleep(0.02)
        events.append("end")
        return parse(text)

    source = source_of(path)
    source.files.update(save_samples(resnet(), tmp_path / "samples", 4))
    monkeypatch.setattr(ast, "literal_eval", slow_parse)
    calibrate(read(path), source, options_of(), threads=4)
    assert events == ["start", "end"] * 4


def test_missing_samples_stop_only_the_targets_that_need_them(project):
    project.configure('targets = ["tflite", "mnn"]\nfor.mnn.precision = "int8-full"')
    (model,) = project.build().models
    assert model.error.startswith("models/net.onnx") and "set samples = " in model.error
    assert [artifact.target for artifact in model.artifacts] == ["tflite"]


def test_memory_does_not_grow_with_the_number_of_samples(tmp_path):
    # A sample must be large beside the small tuples that Python keeps for reuse, about 0.2 MB.
    net, peaks = resnet(side=160), []
    for count in (2, 2, 40):
        files = save_samples(net, tmp_path / "samples", count)
        gc.collect()
        tracemalloc.start()
        Artifact(net.save(tmp_path), "tflite", precision="int8-full", files=files)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 4 * net.feeds["x"].nbytes


def test_the_bytes_depend_neither_on_the_processor_nor_on_threads(project, tmp_path):
    lines = ['targets = ["tflite", "mnn", "mlpackage", "onnx"]', 'precision = "int8-full"']
    lines += [f'variants.{each}.precision = "{each}"' for each in ("int4", "int8-dynamic")]
    (project.root / "models/net.onnx").unlink()
    for name, make in NETS.items():
        make().save(project.root / "models", name=name)
        save_samples(make(), project.root / name)
        lines.append(f'models.{name}.samples = "{name}/*.npz"')
    project.configure("\n".join(lines))
    outputs = built_on_two_processors(project, NETS, tmp_path)
    assert outputs[0] == outputs[1] and len(outputs[0]) > 100
