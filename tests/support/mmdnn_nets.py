"""MMdnn graphs for tests, in both encodings, with seeded weights."""

from __future__ import annotations

import base64
import json
import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poolbuild.encoding.wire import delimited, varint
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ReadOptions, Source, SourceFile
from poolbuild.readers.assembly import Assembly
from poolbuild.readers.mmdnn.reader import convert_nodes, read_nodes
from poolbuild.readers.mmdnn.stored_nodes import NodeDef
from poolbuild.readers.mmdnn.weights import Weights

Json = dict[str, Any]
Layers = dict[str, dict[str, Array]]

_RANGES = {"var": (1.0, 1.5), "scale": (0.6, 1.0)}
_VALUE_FIELDS = {"list": 1, "s": 2, "i": 3, "f": 4, "b": 5, "shape": 7}


def mmdnn_source(graph: Path, weights: Path | None = None) -> Source:
    files = {"graph": SourceFile(graph, graph.name)}
    if weights:
        files["weights"] = SourceFile(weights, weights.name)
    return Source("mmdnn", files)


class _SeededWeights(Weights):
    """Makes up each array as the reader asks for it."""

    def __init__(self, source: Source, seed: int) -> None:
        super().__init__(source)
        self._random = np.random.RandomState(seed)
        self.made: Layers = {}

    def fetch(self, node: NodeDef, shapes: Mapping[str, tuple[int, ...]]) -> list[Array]:
        arrays = self.made[node.name] = {}
        for name, shape in shapes.items():
            is_depthwise = "depthwise" in (node.op + name).lower()
            inputs = math.prod(shape[: -2 if is_depthwise else -1])
            high = math.sqrt(6 / inputs) if len(shape) > 1 else 0.1
            values = self._random.uniform(*_RANGES.get(name, (-high, high)), shape)
            arrays[name] = np.asarray(values, np.float32)
        return list(arrays.values())


def seeded_layers(graph: Path, options: ReadOptions | None = None, seed: int = 0) -> Layers:
    source = mmdnn_source(graph)
    weights = _SeededWeights(source, seed)
    convert_nodes(
        read_nodes(source.files["graph"]), weights, Assembly(source, options or ReadOptions())
    )
    return weights.made


def save_npy(path: Path, layers: object) -> Path:
    with path.open("wb") as stream:
        np.save(stream, np.array(layers, dtype=object), allow_pickle=True)
    return path


def write_seeded_npy(
    graph: Path, npy: Path | None = None, options: ReadOptions | None = None, seed: int = 0
) -> Path:
    """Write weights for a .pb or .json graph, by default beside it."""
    return save_npy(npy or graph.with_suffix(".npy"), seeded_layers(graph, options, seed))


def _shape(sizes: Sequence[int]) -> Json:
    return {"dim": [{"size": str(size)} for size in sizes]}


def _attribute(value: object) -> Json:
    if isinstance(value, list):
        return {"list": {"i": [str(item) for item in value]}}
    if isinstance(value, tuple):
        return {"shape": _shape(value)}
    if isinstance(value, str):
        return {"s": base64.b64encode(value.encode()).decode()}
    if isinstance(value, bool):
        return {"b": value}
    return {"i": str(value)} if isinstance(value, int) else {"f": value}


def node(name: str, op: str, inputs: str, gives: Sequence[int] = (), **attributes: object) -> Json:
    """Inputs are separated by spaces. `gives` is the recorded shape, after an open batch."""
    written = {key: _attribute(value) for key, value in attributes.items()}
    if gives:
        written["_output_shapes"] = {"list": {"shape": [_shape([-1, *gives])]}}
    return {"name": name, "op": op, "input": inputs.split(), "attr": written}


def data_input(name: str, *sizes: int) -> Json:
    return node(name, "DataInput", "", sizes, shape=(-1, *sizes))


def _encoded_value(kind: str, value: Any) -> bytes:
    number = _VALUE_FIELDS[kind]
    if kind == "list":
        items = (_encoded_value(k, item) for k, values in value.items() for item in values)
        return delimited(number, b"".join(items))
    if kind == "shape":
        dims = (b"\x08" + varint(int(dim["size"]) % 2**64) for dim in value["dim"])
        return delimited(number, b"".join(delimited(2, dim) for dim in dims))
    if kind == "s":
        return delimited(number, base64.b64decode(value))
    if kind == "f":
        return varint(number << 3 | 5) + struct.pack("<f", value)
    return varint(number << 3) + varint(int(value) % 2**64)


def encode_graph(nodes: Sequence[Json]) -> bytes:
    encoded = b""
    for written in nodes:
        fields = [delimited(1, written["name"].encode()), delimited(2, written["op"].encode())]
        fields += [delimited(3, name.encode()) for name in written["input"]]
        for key, attribute in written["attr"].items():
            value = _encoded_value(*next(iter(attribute.items())))
            fields.append(delimited(4, delimited(1, key.encode()) + delimited(2, value)))
        encoded += delimited(1, b"".join(fields))
    return encoded


def write_graph(path: Path, nodes: Sequence[Json], layers: object = None) -> Source:
    """Save a graph in the encoding that the extension names, with these or seeded weights."""
    if path.suffix == ".json":
        path.write_text(json.dumps({"node": nodes}, indent=1) + "\n", newline="\n")
    else:
        path.write_bytes(encode_graph(nodes))
    layers = seeded_layers(path) if layers is None else layers
    return mmdnn_source(path, save_npy(path.with_suffix(".npy"), layers) if layers else None)
