"""A .tflite file's tensors, operators and signatures. It imports nothing heavy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from poolbuild import limits
from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.flatbuffer_view import Flatbuffer, Tables, View
from poolbuild.encoding.tflite_source_schema import OPERATOR_NAMES, TYPE_NAMES
from poolbuild.errors import UnsupportedError
from poolbuild.jobs import SourceFile
from poolbuild.readers.layer_limit import check_layer_count
from poolbuild.readers.placeholders import is_web_page
from poolbuild.readers.source_files import damaged, map_file

_IDENTIFIER, _VERSION = b"TFL3", 3
# An optional input that is left out.
ABSENT = -1
_MOST_TABLES = 8 * limits.LAYERS
_MOST_SIGNATURES = 2 * limits.LISTED_SHAPES


class Tensor(NamedTuple):
    """The name is the only one of its kind in the subgraph."""

    name: str
    shape: tuple[int, ...]
    # As the schema has it, in lower case.
    type: str
    table: View


class Operator(NamedTuple):
    """Its tensors are numbers in the subgraph. A custom op's type is its own name."""

    type: str
    inputs: Sequence[int]
    outputs: Sequence[int]
    table: View
    is_custom: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """The built-in ones that the file states."""
        stated = self.table["builtin_options"] or self.table["builtin_options_2"]
        return stated.values() if stated else {}

    @property
    def custom_options(self) -> memoryview:
        if (offset := self.table["large_custom_options_offset"]) > 1:
            return self.table.file.span(offset, self.table["large_custom_options_size"])
        return self.table.bytes_of("custom_options")


class Signature(NamedTuple):
    """One way into the model. Its ports map their names to tensors, in the subgraph's order."""

    # Empty in a file that has no signatures.
    key: str
    subgraph: Subgraph
    inputs: dict[str, int]
    outputs: dict[str, int]

    def tensor_names(self) -> list[str]:
        """An input goes by its name here, and any other tensor by its own."""
        names = [tensor.name for tensor in self.subgraph.tensors]
        taken = {*names, *self.inputs}
        for index, name in enumerate(names):
            while name in self.inputs or (name != names[index] and name in taken):
                name += f"#{index}"
            names[index] = name
        for name, index in self.inputs.items():
            names[index] = name
        return names


class ModelFile:
    """Whatever is wrong with the file is raised as a ModelError, once that part is read."""

    def __init__(self, file: SourceFile) -> None:
        data = map_file(file)
        self.damage = partial(damaged, file, "a TFLite model")
        if data[4:8] != _IDENTIFIER:
            is_page = is_web_page(bytes(data[:256]))
            raise self.damage("it is a web page" if is_page else "it lacks the mark TFL3")
        self.flatbuffer = Flatbuffer(data, self.damage)
        self.root = self.flatbuffer.root(schema.Model)
        if (version := self.root["version"]) != _VERSION:
            raise self.damage(f"its schema has version {version}, and not {_VERSION}")
        self._buffers = self.tables(self.root, "buffers")
        self._subgraphs: dict[int, Subgraph] = {}

    def tables(self, parent: View, field: str) -> Tables:
        found: Tables = parent[field]
        if len(found) > _MOST_TABLES:
            raise self.damage(f"it lists {len(found):,} {field}")
        return found

    def check_buffers(self) -> None:
        """So that a file that is cut short fails, whichever part of it is to be built."""
        for index in range(len(self._buffers)):
            self.buffer(index)

    def buffer(self, index: int) -> memoryview:
        table = self._buffers[index]
        # Beyond 2 GiB, the data follows the flatbuffer.
        if (offset := table["offset"]) > 1:
            return self.flatbuffer.span(offset, table["size"])
        return table.bytes_of("data")

    def data_of(self, tensor: Tensor) -> memoryview:
        """Empty unless it is a constant."""
        if tensor.table["external_buffer"]:
            raise UnsupportedError(
                f"the weights {tensor.name!r} are in another file",
                "convert the model again with its weights inside",
            )
        index = tensor.table["buffer"]
        return self.buffer(index) if index else memoryview(b"")

    def metadata(self, name: str) -> memoryview | None:
        entries = (x for x in self.tables(self.root, "metadata") if x["name"] == name)
        return next((self.buffer(entry["buffer"]) for entry in entries), None)

    @cached_property
    def operator_types(self) -> list[tuple[str, bool]]:
        """For each code, its name and whether it is a custom op's."""
        types = []
        for table in self.tables(self.root, "operator_codes"):
            code = max(table["deprecated_builtin_code"], table["builtin_code"])
            name = OPERATOR_NAMES.get(code, f"built-in op {code}")
            is_custom = name == "CUSTOM"
            types.append(((is_custom and table["custom_code"]) or name, is_custom))
        return types

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._subgraphs:
            self._subgraphs[index] = Subgraph(self, index, self.root["subgraphs"][index])
        return self._subgraphs[index]

    def subgraphs(self) -> Iterator[Subgraph]:
        return map(self.subgraph, range(len(self.tables(self.root, "subgraphs"))))

    @cached_property
    def signatures(self) -> list[Signature]:
        """The first is the one that an interpreter runs if it is given no name."""
        tables = self.root["signature_defs"]
        if len(tables) > _MOST_SIGNATURES:
            raise self.damage(f"it lists {len(tables):,} signatures")
        found = [self._signature(table) for table in tables]
        if len({signature.key for signature in found}) < len(found):
            raise self.damage("two of its signatures have one name")
        if not found:
            main = self.subgraph(0)
            return [Signature("", main, main.named(main.inputs, {}), main.named(main.outputs, {}))]
        return sorted(found, key=lambda signature: signature.subgraph.index)

    def _signature(self, table: View) -> Signature:
        graph = self.subgraph(table["subgraph_index"])
        sides = []
        for side, tensors in (("inputs", graph.inputs), ("outputs", graph.outputs)):
            names: dict[int, list[str]] = {}
            for entry in self.tables(table, side):
                names.setdefault(entry["tensor_index"], []).append(entry["name"])
            sides.append(graph.named(tensors, names))
        return Signature(table["signature_key"] or "serving_default", graph, *sides)


class Subgraph:
    """A function, a branch, or a part of a loop."""

    def __init__(self, file: ModelFile, index: int, table: View) -> None:
        self._file, self.index, self._table = file, index, table
        self.tensors = self._named_apart(file.tables(table, "tensors"))
        self.inputs, self.outputs = (self._checked(table[side]) for side in ("inputs", "outputs"))
        if len(set(self.inputs)) < len(self.inputs):
            raise file.damage("a subgraph lists an input twice")

    def _named_apart(self, tables: Tables) -> list[Tensor]:
        tensors, taken = [], set()
        for index, table in enumerate(tables):
            name, shape, code = table["name"] or f"tensor_{index}", table["shape"], table["type"]
            while name in taken:
                name += f"#{index}"
            taken.add(name)
            if len(shape) > limits.RANK:
                raise self._file.damage(f"a tensor has {len(shape):,} axes")
            tensors.append(Tensor(name, shape, TYPE_NAMES.get(code, f"type {code}"), table))
        return tensors

    def _checked(self, indices: Sequence[int], lowest: int = 0) -> Sequence[int]:
        if indices and not lowest <= min(indices) <= max(indices) < len(self.tensors):
            raise self._file.damage("it names a tensor that it lacks")
        return indices

    def named(self, ports: Sequence[int], names: dict[int, list[str]]) -> dict[str, int]:
        """By their `names`, or else by their tensors'. An output may be listed more than once."""
        found: dict[str, int] = {}
        uses: Counter[int] = Counter()
        for place, index in enumerate(ports):
            wishes = names.get(index, [])[uses[index] :]
            uses[index] += 1
            name = (wishes and wishes[0]) or self.tensors[index].name
            while name in found:
                name += f"#{place}"
            found[name] = index
        return found

    @cached_property
    def operators(self) -> list[Operator]:
        tables, types, found = self._table["operators"], self._file.operator_types, []
        check_layer_count(len(tables))
        for table in tables:
            if (code := table["opcode_index"]) >= len(types):
                raise self._file.damage("it names an operator code that it lacks")
            inputs, outputs = (
                self._checked(table["inputs"], ABSENT),
                self._checked(table["outputs"]),
            )
            found.append(Operator(types[code][0], inputs, outputs, table, types[code][1]))
        return found

    @cached_property
    def makers(self) -> dict[int, Operator]:
        """For each tensor that is computed, its operator."""
        return {index: operator for operator in self.operators for index in operator.outputs}

    def intermediates(self, operator: Operator) -> list[Tensor]:
        """They hold only the scales that a quantised op works with inside."""
        return list(map(self.tensor, operator.table["intermediates"]))

    def tensor(self, index: int) -> Tensor:
        return self.tensors[self._checked([index])[0]]
