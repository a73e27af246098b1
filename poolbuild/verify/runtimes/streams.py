"""Calls in a row to one artifact, which keep its states from each to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.kept import open_streams

# How a runtime holds a tensor.
Held = TypeVar("Held")

_MOST_STREAMS = 8


class Stream(Generic[Held]):
    """A loaded artifact, and its states. Each runtime has a subclass."""

    def __init__(self, path: Path, states: Mapping[str, str]) -> None:
        self.path, self.states = path, states
        # By the name of the input. One that is missing has yet to start, as zeros.
        self.held: dict[str, Held] = {}

    def step(
        self, function: str | None, inputs: dict[str, Array], wanted: Sequence[str]
    ) -> dict[str, Array]:
        raise NotImplementedError

    @classmethod
    def call(
        cls,
        path: Path,
        function: str | None,
        inputs: dict[str, Array],
        wanted: Sequence[str],
        states: Mapping[str, str],
        is_first: bool,
    ) -> dict[str, Array]:
        stream = open_streams.pop((cls, path), None)
        if is_first:
            # The old one makes room first.
            del stream
            stream = cls(path, states)
        elif stream is None:
            raise RuntimeError("its states were lost between two calls")
        open_streams[cls, path] = stream
        if len(open_streams) > _MOST_STREAMS:
            del open_streams[next(iter(open_streams))]
        return dict(stream.step(function, inputs, wanted))
