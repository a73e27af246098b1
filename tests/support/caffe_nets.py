"""Caffe nets for tests: seeded weights for any prototxt, and the binary encodings of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poolbuild.encoding.wire import delimited, varint
from poolbuild.ir.graph import Graph
from poolbuild.ir.running import run_graph
from poolbuild.ir.sizes import fixed_shape
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ReadOptions, Source, SourceFile
from poolbuild.readers.assembly import Assembly
from poolbuild.readers.caffe.net import LayerSpec, Net, parse_net
from poolbuild.readers.caffe.reader import convert_net
from poolbuild.readers.caffe.weights import Weights
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.source_files import read_text

# A layer's name, its type and its blobs.
Stored = tuple[str, str, Sequence[Array]]

# Ranges that keep activations in scale through a deep net, by layer type and blob.
_RANGES = {
    "BatchNorm": [(-0.2, 0.2), (2.0, 3.0), (2.0, 2.0)],
    "BN": [(0.6, 1.0), (-0.1, 0.1), (-0.1, 0.1), (1.0, 1.5)],
    "Scale": [(0.6, 1.0), (-0.1, 0.1)],
    "Normalize": [(0.6, 1.0)],
}


def caffe_source(prototxt: Path, caffemodel: Path | None = None) -> Source:
    files = {"graph": SourceFile(prototxt, prototxt.name)}
    if caffemodel:
        files["weights"] = SourceFile(caffemodel, caffemodel.name)
    return Source("caffe", files)


class _SeededWeights(Weights):
    """Makes up each blob as the reader asks for it."""

    def __init__(self, source: Source, net: Net, seed: int) -> None:
        super().__init__(source, net)
        self._random = np.random.RandomState(seed)
        self._by_shared_name: dict[str, Array] = {}
        self.made: list[Stored] = []

    def fetch(self, spec: LayerSpec, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        arrays = [self._blob(spec.type, index, shape) for index, shape in enumerate(shapes)]
        for index, sharing in enumerate(spec.common["param"][: len(arrays)]):
            if sharing["name"]:
                shared = self._by_shared_name.setdefault(sharing["name"], arrays[index])
                arrays[index] = shared.reshape(shapes[index])
        self.made.append((spec.name, spec.type, arrays))
        return arrays

    def _blob(self, layer_type: str, index: int, shape: tuple[int, ...]) -> Array:
        if layer_type in _RANGES:
            low, high = _RANGES[layer_type][index]
        else:
            high = math.sqrt(6 / math.prod(shape[1:])) if len(shape) > 1 else 0.1
            low = -high
        return np.asarray(self._random.uniform(low, high, shape), np.float32)


def seeded_layers(
    prototxt: Path, options: ReadOptions | None = None, seed: int = 0
) -> list[Stored]:
    source = caffe_source(prototxt)
    net = parse_net(read_text(source.files["graph"]))
    weights = _SeededWeights(source, net, seed)
    convert_net(net, weights, Assembly(source, options or ReadOptions()))
    return weights.made


def write_seeded_caffemodel(
    prototxt: Path,
    caffemodel: Path | None = None,
    options: ReadOptions | None = None,
    seed: int = 0,
) -> Path:
    """Write weights for a net, by default beside it. `options` has the input shapes it needs."""
    path = caffemodel or prototxt.with_suffix(".caffemodel")
    path.write_bytes(encode_caffemodel(seeded_layers(prototxt, options, seed)))
    return path


def write_net(
    folder: Path, text: str, name: str = "net", options: ReadOptions | None = None
) -> Source:
    """Save a prototxt, with seeded weights if it has learnable layers."""
    prototxt = folder / f"{name}.prototxt"
    prototxt.write_text(text, encoding="utf-8", newline="\n")
    layers = seeded_layers(prototxt, options)
    if not layers:
        return caffe_source(prototxt)
    caffemodel = prototxt.with_suffix(".caffemodel")
    caffemodel.write_bytes(encode_caffemodel(layers))
    return caffe_source(prototxt, caffemodel)


def encode_shape(shape: Iterable[int]) -> bytes:
    return delimited(7, delimited(1, b"".join(map(varint, shape))))


def encode_blob(array: Array) -> bytes:
    return delimited(5, array.astype("<f4").tobytes()) + encode_shape(array.shape)


def encode_caffemodel(layers: Iterable[Stored]) -> bytes:
    return b"".join(
        delimited(
            100,
            delimited(1, name.encode())
            + delimited(2, layer_type.encode())
            + b"".join(delimited(7, encode_blob(blob)) for blob in blobs),
        )
        for name, layer_type, blobs in layers
    )


def seeded_inputs(graph: Graph) -> dict[str, Array]:
    random = np.random.RandomState(1)
    return {
        port.name: random.uniform(-1, 1, fixed_shape(port.node.shape)).astype(np.float32)
        for port in graph.inputs
    }


def run_opencv(source: Source, inputs: dict[str, Array]) -> Array:
    """The last layer's result according to OpenCV."""
    import cv2

    net = cv2.dnn.readNetFromCaffe(*(str(file.path) for file in source.files.values()))
    for name, value in inputs.items():
        net.setInput(value, name)
    return np.asarray(net.forward())


def input_layer(name: str, *shape: int) -> str:
    dims = " ".join(f"dim: {size}" for size in shape)
    return layer("Input", "", name, f"input_param {{ shape {{ {dims} }} }}")


def layer(layer_type: str, bottoms: str, tops: str, body: str = "", name: str = "") -> str:
    """One line of a prototxt. Several bottoms or tops are separated by spaces."""
    wiring = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    name = name or (tops or layer_type).split()[0]
    return f'layer {{ name: "{name}" type: "{layer_type}" {" ".join(wiring)} {body} }}\n'


def run_net(folder: Path, text: str) -> tuple[dict[str, Array], dict[str, Array]]:
    """The seeded inputs of a net with seeded weights, and what our reading of it gives."""
    graph = read_model(write_net(folder, text), ReadOptions()).graph()
    inputs = seeded_inputs(graph)
    return inputs, run_graph(graph, inputs)


def read_net(folder: Path, text: str, **options: Any) -> ParsedModel:
    """Read a prototxt that has no weights."""
    (folder / "net.prototxt").write_text(text, encoding="utf-8")
    return read_model(caffe_source(folder / "net.prototxt"), ReadOptions(**options))
