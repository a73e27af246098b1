"""Public networks in every target. `make test-corpus` adds the large ones."""

import shutil

import numpy as np
import pytest

from poolbuild.jobs import SourceFile
from tests.support.caffe_nets import write_seeded_caffemodel
from tests.support.compiling import (
    EVERY_TARGET,
    Artifact,
    assert_close,
    read,
    read_options_of,
)
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.mmdnn_nets import write_seeded_npy
from tests.support.verdicts import false_alarms

pytestmark = needs_corpus
# What their errors ask for.
SETTINGS = {
    "bvlc-lenet-traintest": {"shapes": {"data": (1, 1, 28, 28)}},
    "bvlc-siamese-traintest": {"shapes": {"pair_data": (1, 2, 28, 28)}},
    "mobilenet-ssd": {"outputs": ("mbox_loc", "mbox_conf_flatten", "mbox_priorbox")},
}
# With the shapes that they are built for.
APPS = {
    "apps/kws-float": {},
    "apps/magika": {},
    "apps/ppocr-v3-det": {"x": (1, 3, (32, 960, 32), (32, 960, 32))},
    "onnx/mnist-cntk": {},
    "onnx/mtcnn-pnet-keras2onnx": {"input_1": (1, (12, 64), (12, 64), 3)},
    "onnx/st-yamnet-tf2onnx": {},
    "onnx/ultraface-rfb-320": {},
}
NOT_NETWORKS = ("bvlc-lenet-solver", "keras-rnn")
GRAPHS = [
    path
    for path in sorted([*CORPUS.glob("caffe/*/*.prototxt"), *CORPUS.glob("mmdnn/*/*.pb")])
    if path.parent.name not in NOT_NETWORKS
]


def folder_name(path):
    return path.parent.name


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("name", ["det1", "det2"])
def test_trained_caffe_nets_give_what_caffe_recorded(name, target, tmp_path):
    folder = CORPUS / "caffe" / f"mtcnn-{name}"
    recorded = np.load(folder / "io.npz")
    results = Artifact(folder / f"{name}.prototxt", target, tmp_path).run(
        {"data": recorded["in:data"]}
    )
    assert len(results) == 2
    for output, value in results.items():
        assert_close(value, recorded[f"out:{output}"], 2e-4, output)


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize(
    "graph", [p for p in GRAPHS if folder_name(p).startswith("made")], ids=folder_name
)
def test_mmdnn_models_give_what_their_framework_recorded(graph, target, tmp_path):
    x, y = (np.load(graph.parent / "io.npz")[key] for key in ("input", "output"))
    if "caffe" in folder_name(graph):
        x, y = np.moveaxis(x, 1, -1), np.moveaxis(y, 1, -1)
    artifact = Artifact(graph, target, tmp_path, **SETTINGS.get(folder_name(graph), {}))
    (result,) = artifact.run(dict.fromkeys(artifact.made.inputs, x)).values()
    assert_close(result, y, 2e-4)


@pytest.mark.corpus
@pytest.mark.parametrize("original", GRAPHS, ids=folder_name)
def test_every_network_builds_and_verifies_in_every_target(original, tmp_path, record_property):
    settings = SETTINGS.get(folder_name(original), {})
    graph = (
        shutil.copytree(original.parent, tmp_path / "net", copy_function=shutil.copyfile)
        / original.name
    )
    graph.parent.chmod(0o755)
    if read(graph, **settings).missing_weights:
        if graph.suffix == ".pb":
            write_seeded_npy(graph, options=read_options_of(**settings))
        else:
            write_seeded_caffemodel(
                graph, graph.with_suffix(".caffemodel"), read_options_of(**settings)
            )
    assert false_alarms(graph, tmp_path, record_property, **settings) == {}
    shutil.rmtree(tmp_path)


@pytest.mark.corpus
@pytest.mark.parametrize("name", APPS)
def test_models_that_apps_ship_verify(name, tmp_path, record_property):
    (path,) = (CORPUS / name).glob("*.onnx")
    assert false_alarms(path, tmp_path, record_property, shapes=APPS[name]) == {}


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["apps/kws-float", "apps/magika"])
def test_they_verify_on_their_recorded_inputs(name, tmp_path, record_property):
    (path,) = (CORPUS / name).glob("*.onnx")
    files = {"sample:io.npz": SourceFile(CORPUS / name / "io.npz", "io.npz")}
    assert false_alarms(path, tmp_path, record_property, files=files) == {}
