"""onnx's shape inference, in a child process, as a malformed layer can crash it.

The child is kept, since a search for sizes asks hundreds of times.
"""

from __future__ import annotations

import os
from typing import NoReturn

from poolbuild.child_process import Child, Parent

_idle: list[Child] = []


def inferred(model: bytes) -> bytes | None:
    """A graph that holds only the types of the model's tensors. None if onnx fails."""
    try:
        child = _idle.pop()
    except IndexError:
        with open(os.devnull, "wb") as nowhere:
            child = Child(serve, "", shares_path=True, log=nowhere.fileno())
    types: bytes | None = child.ask(model)
    if types is None:
        child.stop()
        child.close_pipes()
    else:
        _idle.append(child)
    return types or None


def serve(_: str, parent: Parent) -> NoReturn:
    from onnx import GraphProto, checker, shape_inference

    while True:
        try:
            graph = shape_inference.infer_shapes(parent.next_message(), data_prop=True).graph
            types = GraphProto(value_info=graph.value_info, output=graph.output)
        except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
            types = GraphProto()
        parent.reply(types.SerializeToString())
