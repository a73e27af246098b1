import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.ir.running import run_graph
from tests.support import apple
from tests.support.compiling import Artifact, assert_outputs_close, read
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints, write
from tests.support.passes import simplify


def simplified_ops(path, feeds):
    """The ops that are left, once they are shown to compute what the source does."""
    graph = simplify(read(path).graph())
    assert_outputs_close(run_graph(graph, feeds), run_onnxruntime(path, feeds))
    return [node.op.name for node in graph.nodes if node.inputs]


def test_batch_norm_and_scales_fold_into_the_layer_before(tmp_path):
    net = Net()
    x = net.batch_norm(net.Conv(net.input((1, 3, 6, 6)), net.weights(4, 3, 3, 3)), 4)
    x = net.Sub(2.0, net.Div(net.Mul(net.noise(4, 1, 1), x), 3.0))
    x = net.Add(net.Gemm(net.Flatten(net.Relu(x)), net.weights(64, 5)), net.noise(5))
    net.batch_norm(x, 5)
    assert simplified_ops(net.save(tmp_path), net.feeds) == ["conv", "relu", "reshape", "linear"]


def test_nothing_folds_into_a_layer_that_others_read(tmp_path):
    net = Net()
    x = net.conv(net.input((1, 3, 6, 6)), 3, 4, 3, 3)
    path = net.save(tmp_path, x, net.batch_norm(net.batch_norm(x, 4), 4), net.Mul(x, net.noise(4)))
    assert simplified_ops(path, net.feeds) == ["conv", "scale_shift", "mul"]


def test_a_scale_along_another_axis_does_not_fold(tmp_path):
    net = Net()
    net.Mul(net.conv(net.input((1, 3, 6, 6)), 3, 4, 3, 3), net.noise(4))
    assert simplified_ops(net.save(tmp_path), net.feeds) == ["conv", "mul"]


def test_identities_and_dead_code_go(tmp_path):
    net = Net()
    x = net.Tanh(net.input((2, 6)))
    net.Exp(x)
    x = net.Reshape(net.Reshape(net.Dropout(net.Identity(x)), ints(3, 4)), ints(2, 6))
    net.Clip(net.Add(net.Mul(x, 1.0), 0.0), 0.0)
    assert simplified_ops(net.save(tmp_path), net.feeds) == ["tanh", "relu"]


def test_transposes_between_layers_cancel(tmp_path):
    left = simplified_ops(*write("channels_last_wrappers", tmp_path))
    # One at the input, and one at the image output.
    assert left.count("transpose") == 2
    assert "mul" not in left


def test_everything_a_target_lacks_is_listed_at_once(tmp_path):
    net = Net()
    x = net.input((1, 2, 4, 4))
    weights = net.input((2, 2, 2, 2), "weights")
    path = net.save(
        tmp_path,
        net.Conv(x, weights, name="learned"),
        net.Reshape(x, ints(1, 2, 2, 2, 2, 2), name="deep"),
    )
    with pytest.raises(
        ModelError, match=r"(?s)mlmodel can't hold.*Conv .*'learned'.*rank 6.*'deep'"
    ):
        Artifact(path, "mlmodel")


@pytest.mark.parametrize("is_global", [True, False])
@pytest.mark.parametrize("width", [256, 1031])
def test_a_large_average_is_taken_in_steps_or_in_single_precision(width, is_global, tmp_path):
    net = Net()
    x = net.Relu(net.input((1, 1, 256, width), value=np.ones((1, 1, 256, width), "f")))
    net.GlobalAveragePool(x) if is_global else net.AveragePool(x, kernel_shape=[256, width])
    artifact = Artifact(net.save(tmp_path), "mlpackage", precision="fp16")
    mean = "reduce_mean" if is_global else "avg_pool"
    assert apple.op_types(apple.spec_of(artifact.path)).count(mean) == 2
    # A prime number of cells can't be cut into equal parts.
    in_fp32 = apple.single_precision_steps(artifact.path)
    assert in_fp32 == (["cast", mean] if width == 1031 else [])
    assert [value.item() for value in artifact.run(net.feeds).values()] == [1]


def test_an_expand_goes_where_arithmetic_broadcasts_anyway(tmp_path):
    net = Net()
    x = net.input((1, 3, 4, 4))
    gate = net.Expand(net.ReduceMax(x, ints(1)), net.Shape(x))
    repeated = net.Tile(net.input((1, 3, 2, 4), "half"), ints(1, 1, 2, 1))
    net.Add(net.Sub(gate, x), repeated)
    assert simplified_ops(net.save(tmp_path), net.feeds) == ["reduce_max", "sub", "tile", "add"]
