"""LiteRT, on the model in a .litertlm. LiteRT-LM itself shows no logits."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ai_edge_litert.compiled_model import CompiledModel

from poolbuild.encoding import litertlm_schema
from poolbuild.verify.runtimes import litert
from poolbuild.verify.runtimes.flat_tables import root_table
from poolbuild.verify.runtimes.kept import kept

# Field slots of the header, of its list of sections, and of a section.
_SECTION_METADATA, _SECTIONS = 1, 0
_BEGIN, _END, _SECTION_TYPE = 1, 2, 3

name = litert.name


def _model_in(bundle: Path) -> bytes:
    """The .tflite that it holds."""
    with root_table(bundle, litertlm_schema.PREAMBLE.size) as header:
        if header.data[: len(litertlm_schema.MAGIC)] != litertlm_schema.MAGIC:
            raise ValueError("the file is no bundle")
        for section in header.table(_SECTION_METADATA).tables(_SECTIONS):
            if section.scalar(_SECTION_TYPE, "B") == litertlm_schema.MODEL:
                return header.data[section.scalar(_BEGIN, "<Q") : section.scalar(_END, "<Q")]
    raise ValueError("the bundle holds no model")


@kept
def _compiled(path: Path) -> tuple[Any, bytes]:
    """LiteRT reads the bytes in place, so they are kept with it."""
    data = _model_in(path)
    return CompiledModel.from_buffer(data), data


class _Stream(litert.LitertStream):
    def loaded(self) -> Any:
        model, self._data = _compiled(self.path)
        return model


call = _Stream.call
