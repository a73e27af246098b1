"""What the subgraphs of one file share: its buffers and its table of operator codes."""

from collections.abc import Mapping, Sequence

from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.chunks import Chunk, Payload, PayloadPool
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.ops import Constant, Quantized
from poolbuild.ir.tensors import view_of
from poolbuild.writers.tflite import releases
from poolbuild.writers.tflite.subgraph import Operator, Subgraph, with_blocks
from poolbuild.writers.tflite.versions import version_of
from poolbuild.writers.weights import levels_payload, payload

# Larger codes don't fit the schema's original field, which then holds this.
_LARGEST_OLD_CODE = 127
_LEVELS = ("int8", "uint8", "int4")


class ModelFile:
    """Stores each constant once, and numbers the kinds of operator that are used."""

    def __init__(self, payloads: PayloadPool) -> None:
        self._payloads = payloads
        # Buffer 0 stays empty: it stands for "computed at run time".
        self.buffers: list[Table] = [schema.Buffer()]
        self._codes: dict[tuple[str, int], int] = {}
        self._literals: dict[bytes, int] = {}

    def code(self, name: str, version: int) -> int:
        """The place of this kind of operator in the table of codes."""
        return self._codes.setdefault((name, version), len(self._codes))

    def operator_codes(self) -> list[Table]:
        codes = [(schema.OPERATORS[name], version) for name, version in self._codes]
        return [
            schema.OperatorCode(
                deprecated_builtin_code=min(code, _LARGEST_OLD_CODE),
                version=version,
                builtin_code=code,
            )
            for code, version in codes
        ]

    def min_runtime_version(self) -> Table:
        """An entry of the model's metadata. Ask once all operators have been added."""
        buffer = self.add_buffer(releases.min_runtime_version(self._codes))
        return schema.Metadata(name=releases.METADATA_NAME, buffer=buffer)

    def oldest_release(self) -> str:
        return releases.oldest_release(self._codes)

    def tables(self, functions: Sequence[Subgraph]) -> list[Table]:
        """Branches and loop bodies follow the subgraphs of the signatures."""
        every = [*functions, *(x for each in functions for x in with_blocks(each)[1:])]
        numbers = {subgraph: number for number, subgraph in enumerate(every)}
        return [
            schema.SubGraph(
                tensors=each.tensors,
                inputs=each.inputs,
                outputs=each.outputs,
                operators=[self._table_of(each, x, numbers) for x in each.operators],
                name=each.name,
            )
            for each in every
        ]

    def _table_of(
        self, subgraph: Subgraph, operator: Operator, numbers: Mapping[Subgraph, int]
    ) -> Table:
        name, inputs, outputs, options = operator[:4]
        if operator.blocks:
            a, b = (numbers[x] for x in operator.blocks)
            options = (
                schema.IfOptions(then_subgraph_index=a, else_subgraph_index=b)
                if name == "IF"
                else schema.WhileOptions(cond_subgraph_index=a, body_subgraph_index=b)
            )
        taken, given = ([subgraph.tensors[x] for x in each] for each in (inputs, outputs))
        code = self.code(name, max(version_of(name, taken, given, options), operator.version))
        return schema.Operator(
            opcode_index=code, inputs=inputs, outputs=outputs, builtin_options=options
        )

    def add_buffer(self, data: Chunk) -> int:
        self.buffers.append(schema.Buffer(data=data))
        return len(self.buffers) - 1

    def store_literal(self, data: bytes) -> int:
        """XNNPACK's weight cache packs a layer again for each buffer that holds its bias."""
        if data not in self._literals:
            self._literals[data] = self.add_buffer(data)
        return self._literals[data]

    def store(self, values: Constant, dtype: str) -> int:
        """The buffer of a constant's elements or, in one of `_LEVELS`, of its levels."""
        data = _payload_of(values, dtype)
        return self._payloads.once(data, (), lambda: self.add_buffer(data))


def _payload_of(values: Constant, dtype: str) -> Payload:
    if isinstance(values, Quantized) and dtype in _LEVELS:
        levels = values.unsigned() if dtype == "uint8" else values.signed()
        data = levels_payload(levels, 4 if dtype == "int4" else 8)
        # A table's levels are those of the layer that shares it, even after a change of sign.
        return data._replace(source=lambda: (dtype, view_of(values.array)))
    return payload(values, dtype)
