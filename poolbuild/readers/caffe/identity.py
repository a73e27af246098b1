"""Tells a Caffe network from the other files that end in .prototxt. Imports nothing heavy."""

from __future__ import annotations

import re
from typing import BinaryIO

from poolbuild.encoding.text import decode_text
from poolbuild.sources import Identity

_HEAD = 1 << 22

_LAYER_BLOCK = re.compile(r"\blayers?\s*+:?\s*+[\[{<]")
_FIRST_FIELD = re.compile(r"\s*+([A-Za-z_]\w*+)\s*+[:{<]")
_SOLVER_FIELD = re.compile(r"\b(?:base_lr|lr_policy|max_iter|solver_mode|(?:train_)?net)\s*:")
_NET_FIELD = re.compile(r"\b(?:input\w*|bottom|top)\s*[:{]")
_LAYER_TYPE = re.compile(r"""\btype\s*+:\s*+["']?(\w+)""")
_TRAINING_TYPE = re.compile(r"loss|accuracy|^(?!memory|dummy).*data$|^images$", re.IGNORECASE)


def identify(stream: BinaryIO, extension: str) -> Identity:
    text = re.sub("#.*", "", decode_text(stream.read(_HEAD), "replace"))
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
    return Identity("caffe")
