"""Every recorded pooling case on the GPU, against its recorded output."""

import numpy as np
import pytest

from tests.gpu.accelerator import assert_right_on_gpu, both_precisions
from tests.support.caffe_nets import encode_caffemodel, layer
from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net
from tests.support.pool_cases import CASE_FILES, case_arrays, load_cases, write_case

pytestmark = pytest.mark.gpu
CASES = [case for file in CASE_FILES for case in load_cases(file)]
SHARES = 8


def write_between_convolutions(case, folder):
    """The first doubles the channels and reverses them, and the second halves them.

    Every pool commutes with both, so the recorded output still holds, with its channels reversed.
    """
    channels, axes = case["input_shape"][1], len(case["input_shape"]) - 2
    first = 2 * np.eye(channels, dtype="f")[::-1].reshape(channels, channels, *[1] * axes)
    second = np.full((channels, 1, *[1] * axes), 0.5, "f")
    folder = folder / case["id"]
    folder.mkdir()
    if "prototxt" not in case:
        net = Net(case["opset"])
        x = net.Conv(net.input(case["input_shape"]), first)
        net.Conv(
            getattr(net, case["op"])(x, **case["attrs"]), second, group=channels, outputs=["y"]
        )
        return net.save(folder)

    def convolution(bottom, top, groups):
        fields = f"num_output: {channels} kernel_size: 1 group: {groups} bias_term: false"
        return layer("Convolution", bottom, top, f"convolution_param {{ {fields} }}")

    start, _, pool = case["prototxt"].rpartition("layer {")
    pool = pool.replace('bottom: "x"', 'bottom: "mixed"').replace('top: "y"', 'top: "pooled"')
    layers = (
        start,
        convolution("x", "mixed", 1),
        "layer {",
        pool,
        convolution("pooled", "y", channels),
    )
    weights = [("mixed", "Convolution", [first]), ("y", "Convolution", [second])]
    (folder / "net.caffemodel").write_bytes(encode_caffemodel(weights))
    (folder / "net.prototxt").write_text("".join(layers))
    return folder / "net.prototxt"


@both_precisions
@pytest.mark.parametrize("share", range(SHARES))
def test_every_case_is_right_alone_and_between_convolutions(share, in_fp32, tmp_path):
    for case in CASES[share::SHARES]:
        x, y = case_arrays(case)
        # An empty window's lowest float is halved, and was never doubled.
        reversed_y = np.where(y < -1e38, y / 2, y)[:, ::-1]
        if case.get("attrs", {}).get("p") == 3:
            # Doubled, the cubes of these inputs would overflow half precision.
            x_between, reversed_y = x / 2, reversed_y / 2
        else:
            x_between = x
        for write, given, expected in (
            (write_case, x, y),
            (write_between_convolutions, x_between, reversed_y),
        ):
            artifact = Artifact(write(case, tmp_path), "tflite")
            tolerance, label = 1e-5 if in_fp32 else 5e-3, f"{case['id']}, {write.__name__}"
            declined = assert_right_on_gpu(
                artifact, {"x": given}, {"y": expected}, in_fp32, tolerance, label
            )
            # The GPU holds no tensor of five axes.
            assert not declined or x.ndim == 5, label
