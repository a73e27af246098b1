"""What the subgraphs of one file share: its buffers and its table of operator codes."""

from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.chunks import Chunk, Payload, PayloadPool
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.ops import Constant, Quantized
from poolbuild.ir.tensors import view_of
from poolbuild.writers.tflite import releases
from poolbuild.writers.weights import levels_payload, payload

# Larger codes don't fit the schema's original field, which then holds this.
_LARGEST_OLD_CODE = 127
_LEVELS = ("int8", "uint8", "int4")


class ModelFile:
    """Stores each constant once, and numbers the kinds of operator that are used."""

    def __init__(self, signatures: int, payloads: PayloadPool) -> None:
        # Branches and loop bodies. They follow the subgraphs of the signatures.
        self.inner_subgraphs: list[Table] = []
        self._signatures, self._payloads = signatures, payloads
        # Buffer 0 stays empty: it stands for "computed at run time".
        self.buffers: list[Table] = [schema.Buffer()]
        self._codes: dict[tuple[str, int], int] = {}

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

    def add_inner(self, subgraph: Table) -> int:
        self.inner_subgraphs.append(subgraph)
        return self._signatures + len(self.inner_subgraphs) - 1

    def add_buffer(self, data: Chunk) -> int:
        self.buffers.append(schema.Buffer(data=data))
        return len(self.buffers) - 1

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
