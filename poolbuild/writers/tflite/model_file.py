"""What the subgraphs of one file share: its buffers and its table of operator codes."""

import hashlib
from collections import Counter

from poolbuild.encoding.chunks import Chunk, Payload, buffers
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.ops import Constant, Quantized
from poolbuild.writers.tflite import releases, schema
from poolbuild.writers.weights import levels_payload, payload, view_of

# Larger codes don't fit the schema's original field, which then holds this.
_LARGEST_OLD_CODE = 127
_LEVELS = ("int8", "uint8", "int4")


class ModelFile:
    """Stores each constant once, and numbers the kinds of operator that are used."""

    def __init__(self, signatures: int, *, has_control_flow: bool) -> None:
        # Branches and loop bodies. They follow the subgraphs of the signatures.
        self.inner_subgraphs: list[Table] = []
        self._signatures = signatures
        # Buffer 0 stays empty: it stands for "computed at run time".
        self.buffers: list[Table] = [schema.Buffer()]
        self._has_several_subgraphs = signatures > 1 or has_control_flow
        self._codes: dict[tuple[str, int], int] = {}
        self.op_counts: Counter[str] = Counter()
        self._stored: dict[object, int] = {}
        # An array's address identifies it only while it is alive.
        self._kept_alive: list[Constant] = []

    def code(self, name: str, version: int) -> int:
        """For one more operator of this kind: its place in the table of codes."""
        self.op_counts[name] += 1
        return self.declare(name, version)

    def declare(self, name: str, version: int) -> int:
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
        is_levels = dtype in _LEVELS
        if not (self._has_several_subgraphs or is_levels):
            return self.add_buffer(payload(values, dtype))
        # Most weights are the same view of the source in each subgraph, and a table's levels are
        # those of the layer that shares it. What lowering computed is known by its contents.
        scale = None if is_levels else values.scale
        scaling = None if scale is None else (scale.shape, scale.tobytes())
        is_plain = is_levels or not isinstance(values, Quantized)
        by_view = dtype, view_of(values.array), scaling if is_plain else values
        if by_view not in self._stored:
            data = _payload_of(values, dtype)
            by_contents = _digest_of(data) if self._has_several_subgraphs else by_view
            if by_contents not in self._stored:
                self._stored[by_contents] = self.add_buffer(data)
            self._stored[by_view] = self._stored[by_contents]
            self._kept_alive.append(values)
        return self._stored[by_view]


def _payload_of(values: Constant, dtype: str) -> Payload:
    if isinstance(values, Quantized) and dtype in _LEVELS:
        levels = values.unsigned() if dtype == "uint8" else values.signed()
        return levels_payload(levels, 4 if dtype == "int4" else 8)
    return payload(values, dtype)


def _digest_of(data: Payload) -> bytes:
    digest = hashlib.sha256()
    for block in buffers([data]):
        digest.update(block)
    return digest.digest()
