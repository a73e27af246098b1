"""Caffe's pooling family."""

import json
from pathlib import Path

import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.ir.graph import walk
from poolbuild.ir.running import run_graph
from tests.support.caffe_nets import (
    caffe_source,
    input_layer,
    layer,
    read_net,
    run_net,
    run_opencv,
)

LINES = (Path(__file__).parents[1] / "data" / "caffe_pooling.jsonl").read_text().splitlines()


def pool(fields, *sizes, tops="y"):
    body = f"pooling_param {{ {fields} }}"
    return input_layer("x", 1, 1, *(sizes or (6, 6))) + layer("Pooling", "x", tops, body)


@pytest.mark.parametrize("case", list(map(json.loads, LINES)), ids=lambda case: case["id"])
def test_matches_caffe_and_so_does_opencv_where_we_trust_it(case, tmp_path):
    model = read_net(tmp_path, case["prototxt"])
    inputs = {"x": np.array(case["input"], np.float32).reshape(case["input_shape"])}
    expected = np.reshape(case["output"], case["output_shape"])
    results = [run_graph(model.graph(), inputs)["y"]]
    if model.runtime_objection is None:
        results.append(run_opencv(caffe_source(tmp_path / "net.prototxt"), inputs))
    for result in results:
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def test_the_record_has_what_was_written_and_what_it_means(tmp_path):
    (record,) = read_net(tmp_path, pool("kernel_size: 3 stride: 2", 112, 112)).pools
    assert record.declared == {"kernel_size": 3, "stride": 2}
    assert (record.kind, record.outputs[0].shape) == ("max", (1, 1, 56, 56))
    assert (record.resolved["pads_end"], record.resolved["overhang"]) == ([0, 0], [1, 1])


@pytest.mark.parametrize("down", ["round_mode: FLOOR", "ceil_mode: false", "torch_pooling: true"])
def test_rounding_down(down, tmp_path):
    inputs, outputs = run_net(tmp_path, pool(f"kernel_size: 2 stride: 2 {down}", 5, 5))
    expected = inputs["x"][..., :4, :4].reshape(1, 1, 2, 2, 2, 2).max((3, 5))
    np.testing.assert_array_equal(outputs["y"], expected)


def test_a_window_past_the_input_keeps_its_place_and_warns(tmp_path):
    model = read_net(tmp_path, pool("kernel_size: 1 stride: 2", 32, 32))
    assert model.outputs[0].node.shape == (1, 1, 17, 17)
    assert "hold no input" in model.warnings[0]


def test_stochastic_weights_each_cell_by_its_value(tmp_path):
    model = read_net(tmp_path, pool("pool: STOCHASTIC kernel_size: 2 stride: 2", 2, 7))
    x = np.array([[[[1, 3, 0, 0, -4, 1, 2], [0, 4, 0, 0, 1, 1, 6]]]], np.float32)
    np.testing.assert_allclose(run_graph(model.graph(), {"x": x})["y"].ravel(), [26 / 8, 0, 0, 5])
    assert model.pools[0].kind == "stochastic"
    assert all(node.origin.precise for node in walk(model.pools[0].outputs) if node.inputs)


def test_each_level_of_a_pyramid_is_a_pool_of_its_own(tmp_path):
    text = input_layer("x", 1, 2, 7, 11) + layer("SPP", "x", "y", "spp_param { pyramid_height: 3 }")
    pools = read_net(tmp_path, text).pools
    assert [record.layer.name for record in pools] == ["y/level0", "y/level1", "y/level2"]
    assert [record.outputs[0].shape[2:] for record in pools] == [(1, 1), (2, 2), (4, 4)]
    assert all(record.outputs[0].layer == record.layer for record in pools)


def test_regions_of_interest(tmp_path):
    body = "roi_pooling_param { pooled_h: 2 pooled_w: 1 spatial_scale: 0.5 }"
    text = input_layer("x", 2, 1, 4, 4) + input_layer("rois", 2, 5)
    graph = read_net(tmp_path, text + layer("ROIPooling", "x rois", "y", body)).graph()
    inputs = {
        "x": np.arange(32, dtype=np.float32).reshape(2, 1, 4, 4),
        "rois": np.array([[0, 0, 0, 6, 6], [1, 2, 2, 4, 4]], np.float32),
    }
    assert run_graph(graph, inputs)["y"].ravel().tolist() == [7, 15, 22, 26]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("kernel_size: 2 kernel_h: 2", "kernel_size and kernel_h are both set"),
        ("kernel_size: 2 stride_w: 2", "only stride_w is set"),
        ("stride: 2", "kernel_size is not set"),
        ("kernel_size: 2 stride: 0", "stride is 0"),
        ("kernel_size: 2 pad: 2", "is not less than the kernel"),
        ("kernel_size: 9", "doesn't fit"),
        ("global_pooling: true stride: 2", "global_pooling takes no"),
        ("kernel_size: 2 ceil_mode: true round_mode: FLOOR", "disagree on rounding"),
        ("kernel_size: 2 pad: 1 pool: STOCHASTIC", "takes no pad"),
        ("kernel_size: 2 pool: AVG", "did you mean 'AVE'"),
    ],
)
def test_what_caffe_refuses_is_refused(fields, cause, tmp_path):
    with pytest.raises(ModelError, match=cause) as caught:
        read_net(tmp_path, pool(fields))
    assert (caught.value.line, caught.value.layer) == (2, "y")


def test_only_a_max_has_a_mask(tmp_path):
    with pytest.raises(ModelError, match="only MAX pooling has a second top"):
        read_net(tmp_path, pool("pool: AVE kernel_size: 2", tops="y mask"))
