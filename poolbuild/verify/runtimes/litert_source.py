"""LiteRT, for TFLite sources. Its `path` is the file and the name of a signature, if it has any."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from poolbuild.encoding.flexbuffer import numbers_in_map
from poolbuild.ir.tensors import Array
from poolbuild.jobs import SourceFile
from poolbuild.readers.tflite.model_file import ModelFile, Signature, Subgraph
from poolbuild.readers.tflite.variables import next_name
from poolbuild.verify.runtimes import litert
from poolbuild.verify.runtimes.kept import kept

name = litert.name


def run(
    path: tuple[Path, str], inputs: dict[str, Array], wanted: Sequence[str]
) -> dict[str, Array]:
    """A variable tensor that is not among the `inputs` starts from zeros."""
    signature = _signature(*path)
    graph, numbers = signature.subgraph, {x: at for at, x in enumerate(signature.tensor_names())}
    variables = {x: at for x, at in numbers.items() if graph.tensors[at].table["is_variable"]}
    ports = {next_name(x): at for x, at in variables.items()} | signature.outputs
    shapes = tuple((at, inputs[x].shape) for x, at in signature.inputs.items() if x in inputs)
    model = _loaded(path[0], graph.index, shapes, keeps_all=not ports.keys() >= set(wanted))
    for tensor, at in (signature.inputs | variables).items():
        # An input is missing if `outputs` cuts off all that reads it.
        like = model.GetTensor(at, graph.index)
        value = inputs.get(tensor, np.full_like(like, _zero_of(model, at, graph.index)))
        model.SetTensor(at, np.array(value, like.dtype, order="C"), graph.index)
    model.Invoke(graph.index)
    return {x: _result(model, graph, (numbers | ports)[x]) for x in wanted}


def _result(model: Any, graph: Subgraph, tensor: int) -> Array:
    """LiteRT leaves whatever was in memory in the places beyond its last detection."""
    value: Array = model.GetTensor(tensor, graph.index)
    maker = graph.makers.get(tensor)
    if maker and maker.type == "TFLite_Detection_PostProcess" and tensor != maker.outputs[-1]:
        options = numbers_in_map(maker.custom_options)
        per_box = 1 if options.get("use_regular_nms") else options["max_classes_per_detection"]
        value[:, int(model.GetTensor(maker.outputs[-1], graph.index).item() * per_box) :] = 0
    return value


def _zero_of(model: Any, tensor: int, subgraph: int) -> int:
    return int(model.TensorQuantization(tensor, subgraph)[1])


@kept
def _signature(path: Path, key: str) -> Signature:
    return next(x for x in ModelFile(SourceFile(path, path.name)).signatures if x.key == key)


@kept
def _loaded(
    path: Path, subgraph: int, shapes: tuple[tuple[int, tuple[int, ...]], ...], *, keeps_all: bool
) -> Any:
    """The interpreter's native half, as the other sets only the first subgraph's tensors."""
    model = Interpreter(str(path), experimental_preserve_all_tensors=keeps_all)._interpreter
    for tensor, shape in shapes:
        model.ResizeInputTensor(tensor, np.array(shape, np.int32), False, subgraph)
    model.AllocateTensors(subgraph)
    return model
