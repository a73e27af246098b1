"""Making any tensors the outputs of a saved .tflite or .circle, as runtimes show no others."""

from __future__ import annotations

import contextlib
import shutil
import struct
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from poolbuild.encoding.tflite_schema import NO_DELEGATE, BuiltinOptions, IfOptions
from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.flat_tables import Table, root_table

# Field slots of Model, SubGraph, Tensor, Operator and SignatureDef.
_SUBGRAPHS, _SIGNATURES = 2, 7
_TENSORS, _INPUTS, _OUTPUTS, _OPERATORS, _SUBGRAPH_NAME = range(5)
_SHAPE, _NAME, _SHAPE_SIGNATURE = 0, 3, 7
_READS, _WRITES, _OPTIONS_TYPE, _OPTIONS = range(1, 5)
_IF_OPTIONS = BuiltinOptions.numbers[IfOptions]
_KEY = 2


class Exposed(NamedTuple):
    """A file whose outputs are the wanted tensors, and how to call it."""

    path: Path
    # Tensor names, in the file's order.
    inputs: list[str]
    outputs: list[str]
    # The signature to call, where the inputs' shapes aren't those of the first subgraph.
    signature: str | None = None
    # Whether LiteRT offers an accelerator only the subgraphs that this one calls.
    is_kept_from_delegates: bool = False


def subgraph_for(path: Path, fed: Mapping[str, Array]) -> int:
    """The number of the one that takes inputs of these shapes."""
    with root_table(path) as model:
        # The subgraphs of branches and loops come after those of the signatures.
        subgraphs = model.tables(_SUBGRAPHS)[: model.vector(_SIGNATURES)[1]]
        is_choice = len(subgraphs) > 1
        return next((n for n, each in enumerate(subgraphs) if is_choice and _takes(each, fed)), 0)


@contextlib.contextmanager
def exposing(path: Path, number: int, wanted: Sequence[str]) -> Iterator[Exposed]:
    """The file itself if that subgraph gives all of `wanted`, else a copy that computes those."""
    with root_table(path) as model:
        main = model.tables(_SUBGRAPHS)[number]
        signature = model.tables(_SIGNATURES)[number].text(_KEY) if number else None
        names = [tensor.text(_NAME) for tensor in main.tables(_TENSORS)]
        inputs, outputs = ([names[i] for i in main.ints(side)] for side in (_INPUTS, _OUTPUTS))
        chosen = set(wanted).difference(inputs)
        tensors = [index for index, name in enumerate(names) if name in chosen]
        is_kept = main.text(_SUBGRAPH_NAME).startswith(NO_DELEGATE)
        is_as_saved = not tensors or chosen == set(outputs)
        patches = {} if is_as_saved else _patches(model, main, names, tensors)
    if is_as_saved:
        yield Exposed(path, inputs, outputs, signature, is_kept)
        return
    with tempfile.TemporaryDirectory(prefix="poolbuild-") as folder:
        copy = Path(shutil.copyfile(path, Path(folder, f"exposed{path.suffix}")))
        with open(copy, "r+b") as patched:
            for at, replacement in patches.items():
                patched.seek(at)
                patched.write(replacement)
        yield Exposed(copy, inputs, [names[index] for index in tensors], None, is_kept)


def _takes(subgraph: Table, fed: Mapping[str, Array]) -> bool:
    tensors = subgraph.tables(_TENSORS)
    for tensor in (tensors[index] for index in subgraph.ints(_INPUTS)):
        sizes = tensor.ints(_SHAPE_SIGNATURE if tensor.place(_SHAPE_SIGNATURE) else _SHAPE)
        given = fed[name].shape if (name := tensor.text(_NAME)) in fed else ()
        if any(size not in (-1, other) for size, other in zip(sizes, given, strict=False)):
            return False
    return True


def _patches(model: Table, main: Table, names: list[str], tensors: list[int]) -> dict[int, bytes]:
    """Bytes to write, by position: `main` first, with new outputs and the operators behind them."""
    patches, tail = {}, bytearray()
    end = len(main.data) + -len(main.data) % 4

    def replace(table: Table, slot: int, items: Sequence[int]) -> None:
        patches[table.field(slot)] = struct.pack("<I", end + len(tail) - table.field(slot))
        tail.extend(_vector(list(items)))

    needed, kept = set(tensors), []
    for operator in reversed(main.tables(_OPERATORS)):
        writes = list(operator.ints(_WRITES))
        if called := _stretch_called_by(operator, model):
            # The caller lists the tensors of its stretches too, under the same names.
            inner = [tensor.text(_NAME) for tensor in called.tables(_TENSORS)]
            made = {inner[x]: x for step in called.tables(_OPERATORS) for x in step.ints(_WRITES)}
            more = [x for x in tensors if names[x] in made and x not in writes]
            writes += more
            replace(operator, _WRITES, writes)
            replace(called, _OUTPUTS, [*called.ints(_OUTPUTS), *(made[names[x]] for x in more)])
        if needed.intersection(writes):
            needed.update(operator.ints(_READS))
            kept.append(operator.start)
    replace(main, _OUTPUTS, tensors)
    first, _ = main.vector(_OPERATORS)
    offsets = [start - (first + 4 * index) for index, start in enumerate(reversed(kept))]
    subgraphs, _ = model.vector(_SUBGRAPHS)
    return patches | {
        subgraphs: struct.pack("<I", main.start - subgraphs),
        first - 4: _vector(offsets),
        end: bytes(tail),
        model.vector(_SIGNATURES)[0] - 4: _vector([]),
    }


def _stretch_called_by(operator: Table, model: Table) -> Table | None:
    """The subgraph of an IF whose two branches are one."""
    if operator.scalar(_OPTIONS_TYPE, "<B") != _IF_OPTIONS:
        return None
    then, otherwise = (operator.table(_OPTIONS).scalar(slot) for slot in range(2))
    return model.tables(_SUBGRAPHS)[then] if then == otherwise else None


def _vector(items: list[int]) -> bytes:
    return struct.pack(f"<I{len(items)}i", len(items), *items)
