"""Telling whether a model is quantised or has fp16 weights, without numpy."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from poolbuild.errors import ModelError
from poolbuild.jobs import SourceFile
from poolbuild.readers.tflite.model_file import ModelFile, Tensor


def is_quantized(path: Path) -> bool:
    def has_levels(tensor: Tensor) -> bool:
        given = tensor.table["quantization"]
        return "int" in tensor.type and bool(
            given and (given.bytes_of("scale") or given["details"])
        )

    return _has_a_tensor(path, has_levels)


def has_halves(path: Path) -> bool:
    return _has_a_tensor(path, lambda tensor: tensor.type == "float16")


def _has_a_tensor(path: Path, suits: Callable[[Tensor], bool]) -> bool:
    try:
        subgraphs = ModelFile(SourceFile(path, path.name)).subgraphs()
        return any(suits(tensor) for subgraph in subgraphs for tensor in subgraph.tensors)
    except ModelError:
        # The reader says what is wrong with it.
        return False
