"""Public Caffe nets, against what BVLC Caffe recorded for them and against OpenCV."""

import json
import re

import numpy as np
import pytest

from poolbuild.ir.running import run_graph
from poolbuild.jobs import ReadOptions
from poolbuild.readers.dispatch import read_model
from tests.support.caffe_nets import (
    caffe_source,
    run_opencv,
    seeded_inputs,
    write_seeded_caffemodel,
)
from tests.support.corpus import CORPUS, needs_corpus

pytestmark = needs_corpus
NETS = CORPUS / "caffe"
UNSIZED_INPUTS = {"bvlc-lenet-traintest": "data", "bvlc-siamese-traintest": "pair_data"}


def source_of(name):
    folder = NETS / name
    return caffe_source(next(folder.glob("*.prototxt")), next(folder.glob("*.caffemodel"), None))


@pytest.mark.parametrize("name", sorted(path.parent.name for path in NETS.glob("*/shapes.json")))
def test_shapes(name):
    recorded = json.loads((NETS / name / "shapes.json").read_text())
    options = ReadOptions()
    if name in UNSIZED_INPUTS:
        shape = tuple(json.loads(re.search(r"\[.*\]", recorded["edits"][0])[0]))
        options = ReadOptions(input_shapes=((UNSIZED_INPUTS[name], (shape,)),))
    model = read_model(source_of(name), options)
    assert model.unsupported == []
    assert recorded["pools"] == {
        pool.layer.name: {"input": [*pool.inputs[0].shape], "output": [*pool.outputs[0].shape]}
        for pool in model.pools
    }
    if "outputs" in recorded:
        # Caffe counts this net's unread label among its outputs.
        expected = [item for item in recorded["outputs"].items() if item[0] != "landmark"]
        assert [(port.name, list(port.node.shape)) for port in model.outputs] == expected


@pytest.mark.parametrize("name", ["mtcnn-det1", "mtcnn-det2"])
def test_trained_nets(name):
    recorded = np.load(NETS / name / "io.npz")
    graph = read_model(source_of(name), ReadOptions()).graph()
    for output, value in run_graph(graph, {"data": recorded["in:data"]}).items():
        np.testing.assert_allclose(value, recorded[f"out:{output}"], atol=1e-5)


@pytest.mark.parametrize(
    "name", ["bvlc-cifar10-quick", "bvlc-googlenet", "mobilenet-v2", "squeezenet-v1.1"]
)
def test_seeded_nets_match_opencv(name, tmp_path):
    prototxt = source_of(name).files["graph"].path
    source = caffe_source(prototxt, write_seeded_caffemodel(prototxt, tmp_path / "net.caffemodel"))
    declared = read_model(source, ReadOptions()).inputs[0]
    options = ReadOptions(input_shapes=((declared.name, ((1, *declared.node.shape[1:]),)),))
    model = read_model(source, options)
    assert model.runtime_objection is None
    inputs = seeded_inputs(model.graph())
    (result,) = run_graph(model.graph(), inputs).values()
    np.testing.assert_allclose(result, run_opencv(source, inputs), rtol=1e-3, atol=1e-6)
