"""MNN's LLM engine, with the settings that its folder holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from MNN import llm

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes import mnn
from poolbuild.verify.runtimes.kept import kept
from poolbuild.verify.runtimes.streams import Stream

_RUNNING = 0


def name() -> str:
    return f"the LLM engine of {mnn.name()}"


class _Stream(Stream[Any]):
    """The engine has one function for any number of tokens, and counts their places itself."""

    def __init__(self, path: Path, states: Mapping[str, str]) -> None:
        super().__init__(path, states)
        self._engine, self._length = _loaded(path), 0
        self._engine.generate_init()

    def step(
        self, function: str | None, inputs: dict[str, Array], wanted: Sequence[str]
    ) -> dict[str, Array]:
        tokens, places = (inputs[x].reshape(-1).tolist() for x in ("input_ids", "position_ids"))
        if places != list(range(self._length, self._length + len(tokens))):
            raise RuntimeError(f"the engine's next place is {self._length}, not {places[0]}")
        self._length += len(tokens)
        logits = self._engine.forward(tokens)
        if self._engine.get_context()["status"] != _RUNNING:
            raise RuntimeError("MNN's LLM engine could not run the model")
        return {output: np.array(logits.read()) for output in wanted}


call = _Stream.call


@kept
def _loaded(path: Path) -> Any:
    engine = llm.create(str(path / "config.json"))
    if not engine.load():
        raise RuntimeError("MNN's LLM engine could not load the folder")
    return engine
