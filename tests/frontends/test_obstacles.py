"""One error lists all that stands in the way, and the sizes that it offers build."""

import re

import numpy as np
import onnx
import pytest

from tests.support.onnx_nets import Net
from tests.support.op_catalogue import ints


def error_for(project, net, *outputs, settings=""):
    onnx.save(net.model(*outputs), project.root / "models/net.onnx")
    project.configure(settings)
    return project.build().models[0].error


def with_three_obstacles(net, x):
    """Each hides the shapes that the next one gets."""
    axis = net.input((1,), "axis", ints(1))
    summed = net.CumSum(net.Cell(x, domain="acme", name="first"), axis, name="second")
    return net.Pad(summed, ints(0, 1, 0, 1), mode="mirror", name="third")


@pytest.mark.parametrize("settings", ["", "sizes.n = 4", 'sizes.n = "2..8"'])
def test_an_obstacle_hides_no_other(project, settings):
    net = Net()
    y = with_three_obstacles(net, net.input((1, 4), declared=[1, "n"]))
    error = error_for(project, net, y, settings=settings)
    assert all(f"'{name}'" in error for name in ("first", "second", "third"))
    assert "constants = { axis = [1] }" in error
    assert ("sizes = { n = 16 }" in error) == (not settings)


def test_inspect_lists_them_too(project):
    net = Net()
    error_for(project, net, with_three_obstacles(net, net.input((1, 4))))
    shown = project.poolbuild("inspect", "models/net.onnx").stdout
    assert "CumSum (one of its parameters" in shown and "Pad (mode is 'mirror')" in shown


def test_a_made_up_shape_gets_no_layer_blamed(project):
    net = Net()
    y = net.conv(net.Cell(net.input((1, 4)), domain="acme"), 3, 2, 3, 3, name="sound")
    assert "sound" not in error_for(project, net, y)


def test_a_layer_that_doesnt_fit_hides_no_other(project):
    net = Net()
    y = net.Cell(net.conv(net.input((1, 4, 8)), 3, 2, 3, name="misfit"), domain="acme")
    error = error_for(project, net, y)
    assert "layer 'misfit': weights of" in error and "acme.Cell" in error


def test_what_the_target_lacks_is_listed_with_what_cant_be_read(project):
    net = Net()
    x = net.input((1, 4), declared=[1, "n"])
    y = net.Cell(net.TopK(x, ints(2), outputs=2, name="best")[0], domain="acme")
    error = error_for(project, net, y, settings='targets = ["circle"]\nsizes.n = "4..8"')
    assert all(text in error for text in ("acme.Cell", "flexible input sizes", "'best'"))


def a_fully_connected_layer(net):
    x = net.input((1, 1, 28, 28), declared=["n", "c", "h", "w"])
    features = net.MaxPool(
        net.conv(x, 1, 2, 3, 3, pads=[1] * 4), kernel_shape=[2, 2], strides=[2, 2]
    )
    return net.MatMul(net.Flatten(features), net.weights(2 * 14 * 14, 3))


def long_frames_of_audio(net):
    return net.conv(net.input((1, 1, 400), declared=[1, 1, "samples"]), 1, 2, 400, strides=[160])


def features_without_a_name(net):
    x = net.input((1, 5, 80), declared=[None, None, None])
    return net.MatMul(x, np.ones((80, 3), "f"))


def a_stride_of_64(net):
    x = net.input((1, 3, 64, 64), declared=[1, 3, "h", "w"])
    small = net.AveragePool(x, kernel_shape=[64, 64], strides=[64, 64])
    return net.Add(x, net.Resize(small, None, [1.0, 1, 64, 64]))


@pytest.mark.parametrize(
    "build",
    [a_fully_connected_layer, long_frames_of_audio, features_without_a_name, a_stride_of_64],
)
def test_the_sizes_that_are_offered_build(project, build):
    y = build(net := Net())
    offered = re.split(r"add to .*:\n", error_for(project, net, y))[1]
    assert error_for(project, net, y, settings=offered) is None
