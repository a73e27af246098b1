"""The recorded one-layer pooling cases in tests/data."""

import json
from pathlib import Path

import numpy as np

from tests.support.onnx_nets import Net

CASE_FILES = ("caffe_pooling", "onnx_pooling", "reported")


def load_cases(name):
    text = (Path(__file__).parents[1] / "data" / f"{name}.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


def case_arrays(case):
    return [np.reshape(case[key], case[f"{key}_shape"]).astype("f") for key in ("input", "output")]


def write_case(case, folder):
    """A source file whose input is "x" and whose output is "y"."""
    if "prototxt" in case:
        path = folder / f"{case['id']}.prototxt"
        path.write_text(case["prototxt"])
        return path
    net = Net(case["opset"])
    getattr(net, case["op"])(
        net.input(case["input_shape"]), name="pool", outputs=["y"], **case["attrs"]
    )
    return net.save(folder, name=case["id"])
