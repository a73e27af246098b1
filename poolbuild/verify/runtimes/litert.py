"""LiteRT, with the delegate that it applies by default."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from poolbuild.ir.program import MAIN
from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.kept import kept
from poolbuild.verify.runtimes.litert_buffers import run_signature
from poolbuild.verify.runtimes.streams import Stream
from poolbuild.verify.runtimes.tflite_file import exposing, subgraph_for


def name() -> str:
    return f"LiteRT {version('ai-edge-litert')}"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    call = _loaded(path, subgraph_for(path, inputs), tuple(wanted))
    results = inputs | call(inputs) if wanted else {}
    return {tensor: results[tensor] for tensor in wanted if tensor in results}


trace = run


@kept
def _loaded(
    path: Path, subgraph: int, wanted: tuple[str, ...]
) -> Callable[[dict[str, Array]], dict[str, Array]]:
    with exposing(path, subgraph, wanted) as model:
        interpreter = Interpreter(str(model.path))
    if model.signature:
        return partial(_call, interpreter.get_signature_runner(model.signature))
    return partial(_invoke, interpreter)


def _invoke(interpreter: Any, inputs: dict[str, Array]) -> dict[str, Array]:
    ports = interpreter.get_input_details()
    for port in ports:
        if -1 in port["shape_signature"]:
            interpreter.resize_tensor_input(port["index"], inputs[port["name"]].shape, strict=True)
    interpreter.allocate_tensors()
    for port in ports:
        interpreter.set_tensor(port["index"], np.asarray(inputs[port["name"]], port["dtype"]))
    interpreter.invoke()
    ports = interpreter.get_output_details()
    return {port["name"]: interpreter.get_tensor(port["index"]) for port in ports}


def _call(signature: Any, inputs: dict[str, Array]) -> dict[str, Array]:
    ports, given = signature.get_input_details(), signature.get_output_details()
    results = signature(**{name: np.asarray(inputs[name], ports[name]["dtype"]) for name in ports})
    return {given[key]["name"]: value for key, value in results.items()}


class LitertStream(Stream[Any]):
    """One buffer is both a state's input and its output, in every signature."""

    def __init__(self, path: Path, states: Mapping[str, str]) -> None:
        super().__init__(path, states)
        self._model = self.loaded()

    def loaded(self) -> Any:
        return _compiled(self.path)

    def step(
        self, function: str | None, inputs: dict[str, Array], wanted: Sequence[str]
    ) -> dict[str, Array]:
        if function is None or function == MAIN:
            function = self._model.get_signature_by_index(subgraph_for(self.path, inputs))["key"]
        return run_signature(self._model, function, inputs, wanted, self.states, self.held)


call = LitertStream.call


@kept
def _compiled(path: Path) -> Any:
    from ai_edge_litert.compiled_model import CompiledModel

    return CompiledModel.from_file(str(path))
