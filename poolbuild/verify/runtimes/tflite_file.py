"""Making any tensors the outputs of a saved .tflite or .circle, as runtimes show no others."""

from __future__ import annotations

import contextlib
import mmap
import shutil
import struct
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from poolbuild.ir.tensors import Array

# Field slots of Model, SubGraph, Tensor, Operator and SignatureDef.
_SUBGRAPHS, _SIGNATURES = 2, 7
_TENSORS, _INPUTS, _OUTPUTS, _OPERATORS = range(4)
_SHAPE, _NAME, _SHAPE_SIGNATURE = 0, 3, 7
_READS, _WRITES = 1, 2
_KEY = 2


class Exposed(NamedTuple):
    """A file whose outputs are the wanted tensors, and how to call it."""

    path: Path
    # Tensor names, in the file's order.
    inputs: list[str]
    outputs: list[str]
    # The signature to call, where the inputs' shapes aren't those of the first subgraph.
    signature: str | None = None


class _Table(NamedTuple):
    """Reads the fields of one flatbuffer table by their positions."""

    data: mmap.mmap
    start: int

    def _number(self, at: int, kind: str = "<i") -> int:
        return int(struct.unpack_from(kind, self.data, at)[0])

    def place(self, slot: int) -> int:
        """How far into the table the field is, or 0 if it is left out."""
        vtable = self.start - self._number(self.start)
        is_listed = 4 + 2 * slot < self._number(vtable, "<H")
        return self._number(vtable + 4 + 2 * slot, "<H") if is_listed else 0

    def field(self, slot: int) -> int:
        """Where the field's offset is stored."""
        if not (place := self.place(slot)):
            raise ValueError("the file lacks a field that every model has")
        return self.start + place

    def vector(self, slot: int) -> tuple[int, int]:
        """Where the vector's items start, and how many there are."""
        at = self.field(slot) + self._number(self.field(slot))
        return at + 4, self._number(at)

    def ints(self, slot: int) -> tuple[int, ...]:
        first, count = self.vector(slot)
        return struct.unpack_from(f"<{count}i", self.data, first)

    def text(self, slot: int) -> str:
        first, count = self.vector(slot)
        return self.data[first : first + count].decode()

    def tables(self, slot: int) -> list[_Table]:
        first, _ = self.vector(slot)
        return [_Table(self.data, first + 4 * i + to) for i, to in enumerate(self.ints(slot))]


@contextlib.contextmanager
def exposing(path: Path, fed: Mapping[str, Array], wanted: Sequence[str]) -> Iterator[Exposed]:
    """The file itself if it gives all of `wanted`, else a copy that computes just those."""
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        model = _Table(data, struct.unpack_from("<I", data)[0])
        # The subgraphs of branches and loops come after those of the signatures.
        subgraphs = model.tables(_SUBGRAPHS)[: model.vector(_SIGNATURES)[1]]
        number = next((n for n, each in enumerate(subgraphs) if _takes(each, fed)), 0)
        main = subgraphs[number]
        signature = model.tables(_SIGNATURES)[number].text(_KEY) if number else None
        names = [tensor.text(_NAME) for tensor in main.tables(_TENSORS)]
        inputs, outputs = ([names[i] for i in main.ints(side)] for side in (_INPUTS, _OUTPUTS))
        chosen = set(wanted).difference(inputs)
        tensors = [index for index, name in enumerate(names) if name in chosen]
        is_as_saved = not tensors or chosen == set(outputs)
        patches = {} if is_as_saved else _patches(model, main, tensors)
    if is_as_saved:
        yield Exposed(path, inputs, outputs, signature)
        return
    with tempfile.TemporaryDirectory(prefix="poolbuild-") as folder:
        copy = Path(shutil.copyfile(path, Path(folder, f"exposed{path.suffix}")))
        with open(copy, "r+b") as patched:
            for at, replacement in patches.items():
                patched.seek(at)
                patched.write(replacement)
        yield Exposed(copy, inputs, [names[index] for index in tensors])


def _takes(subgraph: _Table, fed: Mapping[str, Array]) -> bool:
    tensors = subgraph.tables(_TENSORS)
    for tensor in (tensors[index] for index in subgraph.ints(_INPUTS)):
        sizes = tensor.ints(_SHAPE_SIGNATURE if tensor.place(_SHAPE_SIGNATURE) else _SHAPE)
        given = fed[tensor.text(_NAME)].shape
        if any(size not in (-1, other) for size, other in zip(sizes, given, strict=False)):
            return False
    return True


def _patches(model: _Table, main: _Table, tensors: list[int]) -> dict[int, bytes]:
    """Bytes to write, by position: `main` first, with new outputs and the operators behind them."""
    needed, kept = set(tensors), []
    for operator in reversed(main.tables(_OPERATORS)):
        if needed.intersection(operator.ints(_WRITES)):
            needed.update(operator.ints(_READS))
            kept.append(operator.start)
    first, _ = main.vector(_OPERATORS)
    offsets = [start - (first + 4 * index) for index, start in enumerate(reversed(kept))]
    end = len(main.data) + -len(main.data) % 4
    subgraphs, _ = model.vector(_SUBGRAPHS)
    return {
        subgraphs: struct.pack("<I", main.start - subgraphs),
        first - 4: _vector(offsets),
        main.field(_OUTPUTS): struct.pack("<I", end - main.field(_OUTPUTS)),
        end: _vector(tensors),
        model.vector(_SIGNATURES)[0] - 4: _vector([]),
    }


def _vector(items: list[int]) -> bytes:
    return struct.pack(f"<I{len(items)}i", len(items), *items)
