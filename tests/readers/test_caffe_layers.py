"""Standard layers against outputs recorded from BVLC Caffe 1.0.

caffe_layers.jsonl holds Caffe's blob "y" for nets of our own, to six digits, with the weights of
`write_net` and the inputs of `seeded_inputs`.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from poolbuild.ir.running import run_graph
from poolbuild.ir.sizes import default
from poolbuild.jobs import ReadOptions, SizeRange
from poolbuild.readers.dispatch import read_model
from tests.support.caffe_nets import (
    caffe_source,
    input_layer,
    layer,
    run_net,
    run_opencv,
    seeded_inputs,
    write_net,
)

ROOT = Path(__file__).parents[2]
CASES = list(map(json.loads, (ROOT / "tests/data/caffe_layers.jsonl").read_text().splitlines()))
EXAMPLES = [ROOT / "models" / "caffe" / f"{name}.prototxt" for name in ("classifier", "segmenter")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_matches_caffe_and_so_does_opencv_where_we_trust_it(case, tmp_path):
    source = write_net(tmp_path, case["prototxt"])
    model = read_model(source, ReadOptions())
    inputs = seeded_inputs(model.graph())
    result = run_graph(model.graph(), inputs)["y"]
    assert list(result.shape) == case["output_shape"]
    np.testing.assert_allclose(result.ravel(), case["output"], rtol=2e-5, atol=2e-6)
    if model.runtime_objection is None:
        theirs = run_opencv(source, inputs).ravel()
        np.testing.assert_allclose(theirs, case["output"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("prototxt", EXAMPLES, ids=lambda path: path.stem)
def test_example_models_match_opencv(prototxt):
    source = caffe_source(prototxt, prototxt.with_suffix(".caffemodel"))
    model = read_model(source, ReadOptions())
    assert (model.warnings, model.runtime_objection) == ([], None)
    inputs = seeded_inputs(model.graph())
    (result,) = run_graph(model.graph(), inputs).values()
    np.testing.assert_allclose(result, run_opencv(source, inputs), rtol=1e-4, atol=1e-5)


def test_a_fully_convolutional_net_takes_a_range_of_sizes():
    source = caffe_source(EXAMPLES[1], EXAMPLES[1].with_suffix(".caffemodel"))
    options = ReadOptions(input_shapes=(("data", ((1, 3, SizeRange(17, 64), SizeRange(20, 40)),)),))
    graph = read_model(source, options).graph()
    shape = graph.outputs[0].node.shape
    assert shape[2:] == graph.inputs[0].node.shape[2:]
    assert list(map(default, shape)) == [1, 4, 17, 20]


@pytest.mark.parametrize(
    ("layer_type", "body", "meaning"),
    [
        ("Clip", "clip_param { min: -0.5 max: 0.25 }", lambda x: x.clip(-0.5, 0.25)),
        ("Swish", "swish_param { beta: 2 }", lambda x: x / (1 + np.exp(-2 * x))),
        ("Mish", "", lambda x: x * np.tanh(np.log1p(np.exp(x)))),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", lambda x: x * 0.75),
    ],
)
def test_layers_newer_than_caffe_1(layer_type, body, meaning, tmp_path):
    inputs, outputs = run_net(tmp_path, input_layer("x", 2, 9) + layer(layer_type, "x", "y", body))
    np.testing.assert_allclose(outputs["y"], meaning(inputs["x"]), rtol=1e-5)
