"""The layers of Caffe's forks, against OpenCV where it has them, and otherwise plain numpy."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir.running import run_graph
from poolbuild.jobs import ReadOptions
from poolbuild.readers.dispatch import read_model
from tests.support.caffe_nets import (
    encode_caffemodel,
    input_layer,
    layer,
    read_net,
    run_net,
    run_opencv,
    seeded_inputs,
    seeded_layers,
    write_net,
)

X = input_layer("x", 2, 6, 5, 7)
IMAGE = input_layer("image", 2, 3, 50, 70)
VARIANCES = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"


def priors(fields):
    return IMAGE + layer("PriorBox", "x image", "y", f"prior_box_param {{ {fields} }}")


def interp(fields):
    return layer("Interp", "x", "y", f"interp_param {{ {fields} }}")


@pytest.mark.parametrize(
    "layers",
    [
        layer("Permute", "x", "y", "permute_param { order: 0 order: 2 order: 3 order: 1 }"),
        layer("Permute", "x", "y", "permute_param { order: 0 order: 3 }"),
        layer("ShuffleChannel", "x", "y", "shuffle_channel_param { group: 2 }"),
        layer("Normalize", "x", "y"),
        layer("Normalize", "x", "y", "norm_param { across_spatial: false channel_shared: false }"),
        layer("Normalize", "x", "y", "norm_param { channel_shared: false eps: 2 }"),
        priors("min_size: 10"),
        priors(f"min_size: 10 max_size: 30 aspect_ratio: 2 aspect_ratio: 3 clip: true {VARIANCES}"),
        priors(f"min_size: 9 min_size: 20 aspect_ratio: 2 flip: false clip: false {VARIANCES}"),
        priors("min_size: 9 step_h: 8 step_w: 6 offset: 0.25 clip: false variance: 0.3"),
        priors("min_size: 9 aspect_ratio: 2 aspect_ratio: 0.5 step: 8 clip: false variance: 0.3"),
        priors("min_size: 19 variance: 0.3"),
        priors("min_size: 9 img_h: 40 img_w: 60 clip: false variance: 0.3"),
        priors("min_size: 9.5 clip: false variance: 0.3"),
    ],
)
def test_opencv_agrees_exactly_where_we_trust_it(layers, tmp_path):
    source = write_net(tmp_path, X + layers)
    model = read_model(source, ReadOptions())
    inputs = seeded_inputs(model.graph())
    ours = run_graph(model.graph(), inputs)["y"]
    try:
        theirs = run_opencv(source, inputs)
    except cv2.error:
        theirs = np.zeros(())
    agrees = theirs.shape == ours.shape and np.allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    assert agrees == (model.runtime_objection is None)


def test_axpy_gates_each_channel(tmp_path):
    text = X + input_layer("a", 2, 6, 1, 1) + input_layer("z", 2, 6, 5, 7)
    given, outputs = run_net(tmp_path, text + layer("Axpy", "a x z", "y"))
    np.testing.assert_allclose(outputs["y"], given["a"] * given["x"] + given["z"])


def test_prior_boxes_truncate_sizes_and_take_a_stated_image_size(tmp_path):
    text = input_layer("x", 1, 1, 1, 1) + priors("min_size: 10.9 img_h: 20 img_w: 40")
    expected = [[[15 / 40, 5 / 20, 25 / 40, 15 / 20], [0.1] * 4]]
    np.testing.assert_allclose(run_net(tmp_path, text)[1]["y"], expected)


@pytest.mark.parametrize(
    ("fields", "trim", "sizes"),
    [
        ("zoom_factor: 3", 0, (13, 19)),
        ("shrink_factor: 2", 0, (3, 4)),
        ("shrink_factor: 2 zoom_factor: 3", 0, (7, 10)),
        ("height: 8 width: 1", 0, (8, 1)),
        ("zoom_factor: 2 pad_beg: -1", 1, (7, 11)),
    ],
)
def test_interp_aligns_the_corners(fields, trim, sizes, tmp_path):
    inputs, outputs = run_net(tmp_path, X + interp(fields))
    expected = inputs["x"][..., trim:, trim:]
    for axis, size in zip((2, 3), sizes, strict=True):
        cells = np.arange(expected.shape[axis])
        at = np.linspace(0, cells[-1], size)
        expected = np.apply_along_axis(lambda v, a=at, c=cells: np.interp(a, c, v), axis, expected)
    np.testing.assert_allclose(outputs["y"], expected, atol=1e-6)


def unpooling(fields):
    pool = layer("Pooling", "x", "pool mask", "pooling_param { kernel_size: 2 stride: 2 }")
    return X + pool + layer("Upsample", "pool mask", "y", f"upsample_param {{ {fields} }}")


@pytest.mark.parametrize("fields", ["upsample_h: 5 upsample_w: 7", "pad_out_h: 1 pad_out_w: true"])
def test_segnet_puts_each_maximum_back(fields, tmp_path):
    inputs, outputs = run_net(tmp_path, unpooling(fields))
    expected = inputs["x"].copy()
    for n, c, row, column in np.ndindex(2, 6, 3, 4):
        window = expected[n, c, 2 * row : 2 * row + 2, 2 * column : 2 * column + 2]
        window[window < window.max()] = 0
    np.testing.assert_array_equal(outputs["y"], expected)


def test_unpooling_to_another_size_names_the_right_one(tmp_path):
    assert "upsample_h: 5 and upsample_w: 7" in read_net(tmp_path, unpooling("")).warnings[0]
    with pytest.raises(ModelError, match="upsample_h: 5 and upsample_w: 7"):
        read_net(tmp_path, unpooling("upsample_h: 4 upsample_w: 7"))


def test_upsample_without_a_mask_repeats(tmp_path):
    inputs, outputs = run_net(
        tmp_path, X + layer("Upsample", "x", "y", "upsample_param {scale: 3}")
    )
    np.testing.assert_array_equal(outputs["y"], inputs["x"].repeat(3, 2).repeat(3, 3))


def standardised(x):
    return (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)


@pytest.mark.parametrize(
    ("fields", "count", "meaning"),
    [
        ("frozen: true eps: 0.5", 4, lambda x, a, b, m, v: (x - m) / np.sqrt(v + 0.5) * a + b),
        ("", 4, lambda x, a, b, m, v: (x - m) / np.sqrt(v + 1e-5) * a + b),
        ("bn_mode: INFERENCE", 2, lambda x, a, b: x * a + b),
        ("", 2, lambda x, a, b: standardised(x) * a + b),
    ],
)
def test_the_two_layers_called_bn(fields, count, meaning, tmp_path):
    source = write_net(tmp_path, X + layer("BN", "x", "y", f"bn_param {{ {fields} }}"))
    blobs = list(np.random.RandomState(0).uniform(0.5, 2, (count, 1, 6, 1, 1)))
    source.files["weights"].path.write_bytes(encode_caffemodel([("y", "BN", blobs)]))
    graph = read_model(source, ReadOptions()).graph()
    inputs = seeded_inputs(graph)
    expected = meaning(inputs["x"], *blobs)
    np.testing.assert_allclose(run_graph(graph, inputs)["y"], expected, atol=1e-5)


@pytest.mark.parametrize("layer_type", ["ConvolutionDepthwise", "DepthwiseConvolution"])
def test_depthwise_has_a_group_per_channel(layer_type, tmp_path):
    fields = "convolution_param { num_output: 6 kernel_size: 3 stride: 2 pad: 1 %s }"
    inputs, outputs = run_net(tmp_path, X + layer(layer_type, "x", "y", fields % ""))
    grouped = write_net(tmp_path, X + layer("Convolution", "x", "y", fields % "group: 6"), "plain")
    np.testing.assert_allclose(outputs["y"], run_opencv(grouped, inputs), atol=1e-5)


def test_an_ssd_builds_up_to_its_detections(tmp_path):
    text = (
        X + priors("min_size: 10") + layer("Flatten", "x", "loc") + layer("Softmax", "loc", "conf")
    )
    text += layer("DetectionOutput", "loc conf y", "found", "detection_output_param { a { b: 1 } }")
    with pytest.raises(UnsupportedError, match=r"--output-tensor loc --output-tensor conf$"):
        read_net(tmp_path, text).graph()
    graph = read_net(tmp_path, text, outputs=("loc", "conf", "y")).graph()
    assert [port.node.shape for port in graph.outputs] == [(2, 210), (2, 210), (1, 2, 140)]


def test_fork_layers_ask_for_the_blobs_that_their_forks_store():
    stored = seeded_layers(Path(__file__).parents[1] / "data" / "caffe_nets" / "forks.prototxt")
    assert {name: [blob.shape for blob in blobs] for name, _, blobs in stored} == {
        "depthwise": [(4, 1, 3, 3), (4,)],
        "pspnet_bn": [(4,)] * 4,
        "segnet_bn": [(4,)] * 2,
        "norm": [(4,)],
    }
