"""Tells an MMdnn graph from the other files that end in .pb or .json. Imports nothing heavy."""

from __future__ import annotations

import json
import re
from itertools import islice
from typing import BinaryIO

from poolbuild.encoding import wire
from poolbuild.encoding.text import decode_text
from poolbuild.sources import Identity

# As in `placeholders.py`, which discovery has no other reason to import.
_POINTERS = ("version https://git-lfs", "/annex/objects/")
_HEAD = 1 << 16
_FIELDS_TO_SAMPLE = 64

_GRAPH_OPENING = '{"node":[{'
_JSON_VERSION = re.compile(r'^\{"version":"?\d+"?,')
_TENSORFLOW_JSON = re.compile(r'"op":"Placeholder"|"T":\{|"DT_FLOAT"')
# In a node. TensorFlow's schema has the same name, op and input, and its attributes come later.
_MMDNN_ATTRIBUTE, _TENSORFLOW_ATTRIBUTE = 4, 5

_MMDNN = Identity("mmdnn")
_TENSORFLOW = Identity(None, "it is a TensorFlow graph, not MMdnn IR; convert it to ONNX first")
_OTHER_PROTOBUF = Identity(None, "it is a protobuf file, but no MMdnn graph")


def identify(stream: BinaryIO, extension: str) -> Identity:
    head = decode_text(stream.read(_HEAD), "replace")
    if not head.strip() or head.startswith(_POINTERS):
        return _MMDNN
    if extension == ".json":
        return _identify_json(head, is_whole=stream.tell() < _HEAD)
    if re.match(r"node\s*\{", head):
        return _TENSORFLOW
    return _identify_binary(wire.FileSlices(stream), stream.seek(0, 2))


def _identify_json(head: str, *, is_whole: bool) -> Identity:
    bare = _JSON_VERSION.sub("{", "".join(head.split()).replace("'", '"'))
    if _GRAPH_OPENING.startswith(bare):
        return _MMDNN
    if bare.startswith(_GRAPH_OPENING):
        if _TENSORFLOW_JSON.search(bare):
            return _TENSORFLOW
        is_cut_short = len(head) < 200 and not bare.endswith("}")
        if '"op":' in bare or '"attr":' in bare or is_cut_short:
            return _MMDNN
    # A conflict marker, a comment or a slip of the hand can spoil a graph's opening.
    has_nodes = '"op":"' in bare and ('"attr":{' in bare or '"node":[' in bare)
    if has_nodes and not _TENSORFLOW_JSON.search(bare) and _is_malformed(head, is_whole):
        return _MMDNN
    return Identity(None, "it is JSON, but no MMdnn graph")


def _is_malformed(head: str, is_whole: bool) -> bool:
    try:
        json.loads(head)
    except json.JSONDecodeError as error:
        # The head of a sound file breaks off too, but only near its end.
        return is_whole or error.pos < len(head) // 2
    except (ValueError, RecursionError):
        return True
    return False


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
