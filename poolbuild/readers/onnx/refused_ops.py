"""Ops that onnxruntime's tools write and that can't be read, each with what to do instead."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NoReturn

from poolbuild.errors import UnsupportedError
from poolbuild.readers.onnx.registry import MICROSOFT

# The cause and the remedy, by how an op's type starts.
_REFUSALS = {
    ("nchwc.",): (
        "its weights are ordered for one processor, and the file doesn't say which",
        "save the model with the optimisation level ORT_ENABLE_EXTENDED, or without optimising",
    ),
    ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"): (
        "it is a whole loop of text generation",
        "export the encoder and the decoder as models of their own, and generate in the app",
    ),
    (
        *("BiasAdd", "BiasSplitGelu", "GemmFastGelu", "GroupNorm", "NhwcConv", "PackedAttention"),
        *("PackedMultiHeadAttention", "PagedAttention", "QOrdered", "SkipGroupNorm", "Varlen"),
    ): (
        "onnxruntime's tools write it for a GPU",
        "optimise or build the model for a CPU",
    ),
}


def refusal_of(op_type: str) -> Callable[[object], NoReturn] | None:
    """What to call in place of a handler, if there is more to say than that the op is unknown."""
    for starts, (cause, remedy) in _REFUSALS.items():
        if op_type.startswith(tuple(MICROSOFT + start for start in starts)):
            return partial(_refuse, cause, remedy)
    return None


def _refuse(cause: str, remedy: str, step: object) -> NoReturn:
    raise UnsupportedError(cause, remedy)
