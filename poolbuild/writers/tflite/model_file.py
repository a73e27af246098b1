"""What the subgraphs of one file share: its buffers and its table of operator codes."""

import hashlib
from typing import NamedTuple

from poolbuild.encoding.chunks import Chunk
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.ops import Constant
from poolbuild.writers.quantize import quantize
from poolbuild.writers.tflite import schema
from poolbuild.writers.weights import payload

# Larger codes don't fit the schema's original field, which then holds this.
_LARGEST_OLD_CODE = 127


class Stored(NamedTuple):
    """Where a constant's elements are in the file, and how to read them if they are int8."""

    buffer: int
    quantization: Table | None = None


class ModelFile:
    def __init__(self, signatures: int, *, has_control_flow: bool) -> None:
        # Branches and loop bodies. They follow the subgraphs of the signatures.
        self.inner_subgraphs: list[Table] = []
        self._signatures = signatures
        # Buffer 0 stays empty: it stands for "computed at run time".
        self.buffers: list[Table] = [schema.Buffer()]
        self._has_several_subgraphs = signatures > 1 or has_control_flow
        self._codes: dict[tuple[str, int], int] = {}
        self._stored: dict[object, Stored] = {}
        # An array's address identifies it only while it is alive.
        self._kept_alive: list[Constant] = []

    def code(self, name: str, version: int) -> int:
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

    def add_inner(self, subgraph: Table) -> int:
        self.inner_subgraphs.append(subgraph)
        return self._signatures + len(self.inner_subgraphs) - 1

    def add_buffer(self, data: Chunk) -> int:
        self.buffers.append(schema.Buffer(data=data))
        return len(self.buffers) - 1

    def store(self, values: Constant, dtype: str, outputs_axis: int = 0) -> Stored:
        """In int8 there is a scale for each step along `outputs_axis`."""
        if not self._has_several_subgraphs:
            return self._added(values, dtype, outputs_axis)
        # Most weights are the same view of the source in each subgraph. Those that lowering has
        # computed anew are known by their contents.
        form = dtype, outputs_axis, values.array.shape
        by_view = form, _view_of(values)
        if by_view not in self._stored:
            by_contents = form, _digest_of(values)
            if by_contents not in self._stored:
                self._stored[by_contents] = self._added(values, dtype, outputs_axis)
            self._stored[by_view] = self._stored[by_contents]
            self._kept_alive.append(values)
        return self._stored[by_view]

    def _added(self, values: Constant, dtype: str, outputs_axis: int) -> Stored:
        if dtype != "int8":
            return Stored(self.add_buffer(payload(values, dtype)))
        scales, levels = quantize(values, outputs_axis)
        quantization = schema.QuantizationParameters(
            scale=scales.astype("<f4").tobytes(),
            zero_point=[0] * len(scales),
            quantized_dimension=outputs_axis,
        )
        return Stored(self.add_buffer(levels), quantization)


def _view_of(values: Constant) -> object:
    array, scale = values.array, values.scale
    scaling = None if scale is None else (scale.shape, scale.tobytes())
    return array.__array_interface__["data"][0], array.strides, array.dtype, scaling


def _digest_of(values: Constant) -> bytes:
    digest = hashlib.sha256(values.array.dtype.kind.encode())
    for block in values.blocks():
        digest.update(block.data)
    return digest.digest()
