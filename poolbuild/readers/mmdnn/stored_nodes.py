"""The nodes of an MMdnn graph, as both of its encodings give them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

# In the order of their numbers.
DATA_TYPES = (
    *("undefined", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", "bool", "string"),
)


@dataclass(frozen=True)
class Dims:
    """A recorded shape. An open size is None, and so is an unknown rank."""

    sizes: tuple[int | None, ...] | None

    @classmethod
    def of(cls, sizes: list[int], *, has_rank: bool = True) -> Dims:
        return cls(tuple(size if size > 0 else None for size in sizes) if has_rank else None)


class Literal:
    """A tensor written into an attribute. MMdnn keeps the tensors that matter in the .npy."""


Scalar: TypeAlias = bool | int | float | str | Dims | Literal
Value: TypeAlias = Scalar | list[Scalar]


class NodeDef(NamedTuple):
    """One node as the file declares it."""

    name: str
    op: str
    inputs: list[str]
    attributes: dict[str, Value]

    def recorded(self, output: int = 0) -> tuple[int | None, ...] | None:
        """The shape that the source framework gave this output, if MMdnn noted it."""
        # The Darknet parser spells it without the s.
        shapes = self.attributes.get("_output_shapes", self.attributes.get("_output_shape"))
        found = shapes[output] if isinstance(shapes, list) and output < len(shapes) else None
        sizes = found.sizes if isinstance(found, Dims) else None
        # Where the framework knew no shape, MMdnn writes the open batch alone: [-1].
        return sizes if sizes and sizes != (None,) else None


def data_type(number: int) -> str:
    return DATA_TYPES[number] if 0 <= number < len(DATA_TYPES) else f"type {number}"
