"""Pins a release: builds a small project that uses every setting, and keeps all that was stored.

With that release installed, run `python tests/release/record.py tests/release/RELEASE`.
`test_recorder.py` fails while a setting is missing here.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from poolbuild.encoding.wire import delimited

SETTINGS = """\
[tool.poolbuild]
sources = ["models", "vendor"]
exclude = ["scratch/**"]
output = "out"
cache-size = "1GB"
remote-cache = "team-cache"
remote-cache-read-only = false
targets = ["mlpackage", "tflite"]

[tool.poolbuild.for.mnn]
precision = "fp32"

[tool.poolbuild.models.pets]
name = "Pets"
targets = ["mlpackage", "mlmodel", "onnx", "mnn", "tflite", "circle"]
precision = "fp16"
keep-fp32 = ["conv*"]
layout = "nhwc"
image-inputs = { data = { color = "BGR", mean = [104, 117, 123], std = 58.0 } }
labels = "models/labels.txt"
rename = { data = "image" }
metadata = { author = "Example Ltd", license = "MIT", description = "Names a pet", version = "1.0" }
deployment-target = "iOS16"
samples = "samples/*.npz"
tolerance = 0.05
max-size = "1MB"
assets = ["models/labels.txt"]

[tool.poolbuild.models.pets.for.tflite]
image-inputs = { data = { color = "RGB", mean = "mean.binaryproto", std = 58.0, dtype = "uint8" } }

[tool.poolbuild.models.pets.variants.small]
targets = ["tflite", "onnx"]
precision = "int8-full"
keep-fp32 = []
max-error = 0.2
layer-precision = { "conv*" = "int8" }
for.onnx.precision = "int8"

[tool.poolbuild.models."faces/*"]
targets = ["mlpackage", "mnn"]
weights = "trained/faces.caffemodel"
input-shapes = { data = [1, 3, "8..16", 8] }
outputs = ["pool1"]

[tool.poolbuild.models.blur]
average-divisor = "padded"
resize-grid = "half-pixel"
lrn-size = "window"

[tool.poolbuild.models.echo]
state = { "*_in" = "*_out" }

[tool.poolbuild.models.lite]
signature = "serving_default"
variable-tensors = "reset"

[tool.poolbuild.models.chat]
targets = ["tflite"]
decoder = { context = 8, prefill = [] }

[tool.poolbuild.exports."text/scorer"]
run = ["cp", "export/scorer.onnx", "{output}"]
needs = ["export"]

[tool.poolbuild.exports.voice]
run = ["cp", "-R", "voice/.", "{folder}"]
needs = ["voice"]

[tool.poolbuild.models."text/scorer"]
targets = ["mlpackage", "tflite", "onnx"]
sizes = { batch = 1, length = "1..8" }
integer-ports = "int32"
accelerator = "optional"
int4-form = "blocks"
constants = { gain = [0.5] }
"""
FACES = """\
input: "data"
input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
  convolution_param { num_output: 2 kernel_size: 1 bias_term: false } }
layer { name: "pool1" type: "Pooling" bottom: "conv1" top: "pool1"
  pooling_param { pool: MAX kernel_size: 2 stride: 1 } }
layer { name: "relu1" type: "ReLU" bottom: "pool1" top: "relu1" }
"""
BLUR = """\
{"node": [
{"name": "data", "op": "DataInput", "attr": {
  "shape": {"shape": {"dim": [{"size": "-1"}, {"size": "6"}, {"size": "6"}, {"size": "2"}]}}}},
{"name": "blur", "op": "Pool", "input": ["data"], "attr": {
  "pooling_type": {"s": "QVZH"},
  "kernel_shape": {"list": {"i": ["1", "3", "3", "1"]}},
  "strides": {"list": {"i": ["1", "1", "1", "1"]}},
  "pads": {"list": {"i": ["0", "1", "1", "0", "0", "1", "1", "0"]}}}}
]}
"""
WEIGHTS = np.array([1, -2, 3, -4, 5, -6], np.float32).reshape(2, 3, 1, 1) / 8


def pets():
    nodes = [
        helper.make_node("Conv", ["data", "w"], ["features"], "conv1"),
        helper.make_node("MaxPool", ["features"], ["pooled"], "pool1", kernel_shape=[4, 4]),
        helper.make_node("Flatten", ["pooled"], ["scores"], "flatten"),
    ]
    data = helper.make_tensor_value_info("data", TensorProto.FLOAT, [1, 3, 4, 4])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 2])
    return onnx_file(nodes, [data], [scores], WEIGHTS)


def scorer():
    nodes = [
        helper.make_node("Gather", ["w", "tokens"], ["rows"], "lookup"),
        helper.make_node("Mul", ["rows", "gain"], ["scores"], "scale"),
    ]
    gain = helper.make_tensor_value_info("gain", TensorProto.FLOAT, [1])
    tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, ["batch", "length"])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch", "length", 2])
    return onnx_file(nodes, [tokens, gain], [scores], WEIGHTS.reshape(3, 2))


def echo():
    nodes = [
        helper.make_node("Add", ["sound", "last_in"], ["mixed"], "mix"),
        helper.make_node("Tanh", ["mixed"], ["last_out"], "damp"),
    ]
    sound, old, mixed, new = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4])
        for name in ("sound", "last_in", "mixed", "last_out")
    )
    return onnx_file(nodes, [sound, old], [mixed, new])


def chat():
    nodes = [
        helper.make_node("Gather", ["w", "ids"], ["new"], "lookup"),
        helper.make_node("Concat", ["past_k", "new"], ["k"], "keys", axis=2),
        helper.make_node("Concat", ["past_v", "new"], ["v"], "values", axis=2),
        helper.make_node("Transpose", ["k"], ["turned"], "turn", perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["new", "turned"], ["scores"], "score"),
        helper.make_node("Softmax", ["scores"], ["shares"], "share"),
        helper.make_node("MatMul", ["shares", "v"], ["logits"], "mix"),
    ]
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [1, 1])
    lengths = {"past_k": "past", "past_v": "past", "logits": 1, "k": "all", "v": "all"}
    past_k, past_v, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, length, 2])
        for name, length in lengths.items()
    )
    return onnx_file(nodes, [ids, past_k, past_v], outputs, WEIGHTS.reshape(3, 1, 2))


def onnx_file(nodes, inputs, outputs, *weights):
    stored = [numpy_helper.from_array(x, "w") for x in weights]
    graph = helper.make_graph(nodes, "net", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def npz_file(**arrays):
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def caffe_blob(values):
    return delimited(7, delimited(1, bytes(values.shape))) + delimited(5, values.tobytes())


def write_project(root):
    blob = caffe_blob(WEIGHTS)
    pixels = np.random.default_rng(0).integers(0, 256, (2, 1, 3, 4, 4), np.uint8)
    files = {
        "pyproject.toml": SETTINGS.encode(),
        "models/pets.onnx": pets(),
        "models/echo.onnx": echo(),
        "models/chat.onnx": chat(),
        "models/labels.txt": b"cat\ndog\n",
        "mean.binaryproto": caffe_blob(np.full((1, 3, 4, 4), 110, np.float32)),
        "samples/cat.npz": npz_file(data=pixels[0]),
        "samples/dog.npz": npz_file(data=pixels[1]),
        "export/scorer.onnx": scorer(),
        "models/faces/deploy.prototxt": FACES.encode(),
        "models/scratch/unfinished.onnx": b"",
        "trained/faces.caffemodel": delimited(100, delimited(1, b"conv1") + delimited(7, blob)),
        "voice/encoder.onnx": pets(),
        "voice/tokenizer.json": b"{}",
        "vendor/blur.json": BLUR.encode(),
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    run(root, "-m", "poolbuild", "convert", "models/echo.onnx", "-o", "models/lite.tflite")


def run(root, *command):
    env = {**os.environ, "POOLBUILD_CACHE_DIR": str(root / "local-cache")}
    return subprocess.check_output([sys.executable, *command], cwd=root, env=env)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def record(destination, scratch):
    first, root = scratch / "first", scratch / "project"
    write_project(first)
    for arguments in ("check --update", "build --pools-only --model blur", "report --verify"):
        run(first, "-m", "poolbuild", *arguments.split())
    # The ledger remembers files by their absolute paths once they are two seconds old. One more
    # build, in a new copy, makes it forget those.
    shutil.copytree(first, root)
    (root / "out/blur.manifest.json").unlink()
    run(root, "-m", "poolbuild", "build")
    assert not json.loads((root / "out/.poolbuild/ledger").read_text().split("\n")[1])["digests"]
    destination.mkdir(exist_ok=True)
    with tarfile.open(destination / "project.tar.xz", "w:xz") as archive:
        archive.add(root, "project", filter=without_owner)
    interface = run(root, Path(__file__).resolve().with_name("interface.py"))
    (destination / "interface.json").write_bytes(interface)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]), Path(folder))
