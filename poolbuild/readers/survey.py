"""What discovery must know about a file before a reader runs. Imports nothing heavy.

A file is passed over only when it is plainly something else. One that may be a damaged model
counts as a model, so that its reader reports the damage.
"""

from __future__ import annotations

import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from poolbuild.encoding import wire
from poolbuild.encoding.text import decode_text

_LFS_POINTER = "version https://git-lfs"
_PROTOTXT_HEAD = 1 << 22
_JSON_HEAD = 1 << 16
_FIELDS_TO_SAMPLE = 64

_LAYER_BLOCK = re.compile(r"\blayers?\s*+:?\s*+[\[{<]")
_FIRST_FIELD = re.compile(r"\s*+([A-Za-z_]\w*+)\s*+[:{<]")
_SOLVER_FIELD = re.compile(r"\b(?:base_lr|lr_policy|max_iter|solver_mode|(?:train_)?net)\s*:")
_NET_FIELD = re.compile(r"\b(?:input\w*|bottom|top)\s*[:{]")
_LAYER_TYPE = re.compile(r"""\btype\s*+:\s*+["']?(\w+)""")
_TRAINING_TYPE = re.compile(r"loss|accuracy|^(?!memory|dummy).*data$|^images$", re.IGNORECASE)

_GRAPH_OPENING = '{"node":[{'
_JSON_VERSION = re.compile(r'^\{"version":"?\d+"?,')
_TENSORFLOW_JSON = re.compile(r'"op":"Placeholder"|"T":\{|"DT_FLOAT"')
# In a node. TensorFlow's schema has the same name, op and input, and its attributes come later.
_MMDNN_ATTRIBUTE, _TENSORFLOW_ATTRIBUTE = 4, 5


class Identity(NamedTuple):
    # None if the file is no model; `reason` then says what it is.
    format: str | None
    reason: str = ""
    is_training: bool = False


_CAFFE, _MMDNN = Identity("caffe"), Identity("mmdnn")
_TENSORFLOW = Identity(None, "it is a TensorFlow graph, not MMdnn IR; convert it to ONNX first")
_OTHER_PROTOBUF = Identity(None, "it is a protobuf file, but no MMdnn graph")


def identify(path: Path) -> Identity:
    """Tell what a .prototxt, .pb or .json file holds."""
    extension = path.suffix.lower()
    try:
        with open(path, "rb") as stream:
            if extension == ".prototxt":
                return _identify_prototxt(decode_text(stream.read(_PROTOTXT_HEAD)))
            head = decode_text(stream.read(_JSON_HEAD))
            if not head.strip() or head.startswith(_LFS_POINTER):
                return _MMDNN
            if extension == ".json":
                return _identify_json(head)
            if re.match(r"node\s*\{", head):
                return _TENSORFLOW
            return _identify_binary(wire.FileSlices(stream), stream.seek(0, 2))
    except OSError:
        return _CAFFE if extension == ".prototxt" else _MMDNN


def _identify_prototxt(text: str) -> Identity:
    text = re.sub("#.*", "", text)
    # A solver may hold its net inline, layers and all.
    if _SOLVER_FIELD.search(text):
        return Identity(None, "it holds a Caffe solver's settings, not a network")
    if _LAYER_BLOCK.search(text):
        types = set(_LAYER_TYPE.findall(text))
        return Identity("caffe", is_training=any(_TRAINING_TYPE.search(t[:80]) for t in types))
    first = _FIRST_FIELD.match(text)
    if first and first[1] != "name" and not _NET_FIELD.search(text):
        what = "a label map" if first[1] == "item" else "protobuf text with no layers"
        return Identity(None, f"it is {what}, not a network")
    return _CAFFE


def _identify_json(head: str) -> Identity:
    bare = _JSON_VERSION.sub("{", "".join(head.split()).replace("'", '"'))
    if _GRAPH_OPENING.startswith(bare):
        return _MMDNN
    if bare.startswith(_GRAPH_OPENING):
        if _TENSORFLOW_JSON.search(bare):
            return _TENSORFLOW
        is_cut_short = len(head) < 200 and not bare.endswith("}")
        if '"op":' in bare or '"attr":' in bare or is_cut_short:
            return _MMDNN
    return Identity(None, "it is JSON, but no MMdnn graph")


def _identify_binary(data: wire.FileSlices, size: int) -> Identity:
    try:
        for field in islice(wire.fields(data, 0, size), _FIELDS_TO_SAMPLE):
            is_node = (field.number, field.wire_type) == (1, wire.DELIMITED)
            if is_node and (identity := _identify_node(data, field)):
                return identity
    except wire.WireError:
        return _MMDNN
    return _OTHER_PROTOBUF


def _identify_node(data: wire.FileSlices, node: wire.Field) -> Identity | None:
    try:
        for field in islice(wire.fields(data, node.payload, node.end), _FIELDS_TO_SAMPLE):
            # A map entry starts with its key, where TensorFlow's field 4 is a device's name.
            if data[field.payload : min(field.payload + 1, field.end)] == b"\n":
                if field.number == _MMDNN_ATTRIBUTE:
                    return _MMDNN
                if field.number == _TENSORFLOW_ATTRIBUTE:
                    return _TENSORFLOW
    except wire.WireError:
        # Other schemas keep plain text in this field.
        pass
    return None


def external_locations(graph_path: Path) -> list[str]:
    """An ONNX model's external data files, relative to its folder."""
    from poolbuild.readers.onnx.external import locations

    return locations(graph_path)
