"""LiteRT, with the delegate that it applies by default."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.tflite_file import exposing


def name() -> str:
    return f"LiteRT {version('ai-edge-litert')}"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    with exposing(path, wanted) as model:
        interpreter = Interpreter(str(model.path))
        interpreter.allocate_tensors()
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], np.asarray(inputs[port["name"]], port["dtype"]))
        interpreter.invoke()
        ports = interpreter.get_output_details()
        results = inputs | {port["name"]: interpreter.get_tensor(port["index"]) for port in ports}
    return {tensor: results[tensor] for tensor in wanted if tensor in results}
