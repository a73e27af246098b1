"""LiteRT, on the model in a .litertlm. LiteRT-LM itself shows no logits."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ai_edge_litert.compiled_model import CompiledModel

from poolbuild.verify.runtimes import litert
from poolbuild.verify.runtimes.kept import kept
from poolbuild.verify.runtimes.tflite_file import model_in_bundle

name = litert.name


@kept
def _compiled(path: Path) -> tuple[Any, bytes]:
    """LiteRT reads the bytes in place, so they are kept with it."""
    data = model_in_bundle(path)
    return CompiledModel.from_buffer(data), data


class _Stream(litert.LitertStream):
    def loaded(self) -> Any:
        model, self._data = _compiled(self.path)
        return model


call = _Stream.call
