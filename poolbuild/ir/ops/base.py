"""What every op provides, and the ops for inputs and constants."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir.axes import Permutation
from poolbuild.ir.frozen import Frozen
from poolbuild.ir.grids import Grid
from poolbuild.ir.intervals import Range, joined
from poolbuild.ir.ops.traits import Trait
from poolbuild.ir.sizes import Symbolic, mismatch
from poolbuild.ir.tensors import Array, TensorType, dtype_of, view_of
from poolbuild.ir.windows import Window

Types: TypeAlias = Sequence[TensorType]
Arrays: TypeAlias = Sequence[Array]
Ranges: TypeAlias = Sequence[Range]
# For `Op.value_inputs`.
NONE, FIRST = slice(0), slice(1)

# Small enough that a block and its converted copies stay in the processor's cache.
_BLOCK_ELEMENTS = 1 << 16


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Op(Frozen):
    """An operation and its attributes. `infer` gives its type, and `evaluate` its value."""

    # Where `ir/data_sizes.py` remembers which of its sizes depend on the data. It is no attribute.
    __slots__ = ("data_sizes",)
    if TYPE_CHECKING:
        data_sizes: ClassVar[list[Symbolic]]

    # It only copies elements, so it is exact for every element type.
    moves_data: ClassVar[bool] = False
    # Its evaluation allocates nothing.
    gives_view: ClassVar[bool] = False
    # Which inputs it computes with, as against its indices, sizes and conditions.
    value_inputs: ClassVar[slice] = slice(None)
    # Which input holds its weights or its table.
    weights_input: ClassVar[int | None] = None
    _name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._name = cls.__dict__.get("_name") or snake_case(cls.__name__)

    @property
    def name(self) -> str:
        return self._name

    @property
    def traits(self) -> frozenset[Trait]:
        return frozenset()

    def has(self, trait: Trait) -> bool:
        return trait in self.traits

    @property
    def fixed_grid(self) -> Grid | None:
        """The grid that integer kernels give its result, whatever the samples."""
        return None

    def params(self) -> dict[str, object]:
        """The resolved parameters, as the manifest shows them."""
        return dict(vars(self))

    @property
    def has_flexible_offsets(self) -> bool:
        """Whether its values vary with a flexible size even where its shapes don't."""
        return False

    @property
    def sizes_read(self) -> object:
        """The attributes whose flexible sizes must be known before it runs."""
        return tuple(vars(self).values())

    def infer(self, inputs: Types) -> TensorType:
        """The result's type. Raises ModelError if the inputs don't suit the op."""
        raise NotImplementedError

    def evaluate(self, inputs: Arrays) -> Array:
        raise NotImplementedError

    def bounds(self, given: Ranges, inputs: Types) -> Range | None:
        """From the ranges of its `value_inputs`, before integers wrap around. None is any value."""
        return joined(given) if self.moves_data else None

    def in_layout(self, pending: Permutation, inputs: Types) -> Op | None:
        """The op that does its work on tensors whose axis `pending[i]` is its axis i."""
        return None

    def fold(self, inputs: Arrays, dtype: str) -> Array:
        """Evaluate for a constant that goes into an artifact.

        Libraries differ in the last bit of exp or a dot product. Rounding from double precision
        hides that, so the bytes don't depend on the processor.
        """
        if not self.moves_data:
            inputs = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs]
        with np.errstate(all="ignore"):
            value = self.evaluate(inputs)
            return value if dtype == "tuple" else np.asarray(value).astype(dtype, copy=False)

    @property
    def core(self) -> Op:
        """The op that does the work, inside any of those in `wrappers.py`."""
        return self


class Input(Op):
    """A tensor that the caller provides."""


class Constant(Op):
    """`array * scale`. The array is usually a view of the source file, and stays one."""

    array: Array
    scale: Array | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def params(self) -> dict[str, object]:
        return {}

    def evaluate(self, inputs: Arrays) -> Array:
        return _scaled(self.array, self.scale)

    @property
    def identity(self) -> Hashable:
        """Equal for two that are the same memory, scaled alike, while both are alive."""
        scale = self.scale
        return view_of(self.array), scale is None or (scale.shape, scale.tobytes())

    def blocks(self) -> Iterator[Array]:
        """The elements in row-major order, a small flat piece at a time."""
        return _blocks(self.array, self.scale)

    def scaled(self, factors: Array) -> Constant:
        """Times `factors`, which have the array's rank. The array is not copied."""
        scale = factors if self.scale is None else factors * self.scale
        return Constant(self.array, scale.astype(np.float32))

    def transposed(self, order: tuple[int, ...]) -> Constant:
        scale = None if self.scale is None else self.scale.transpose(order)
        return Constant(self.array.transpose(order), scale)

    def rows(self, chosen: slice) -> Constant:
        """A part of the first axis."""
        scale = self.scale if self.scale is None or len(self.scale) == 1 else self.scale[chosen]
        return Constant(self.array[chosen], scale)

    def largest_magnitude(self) -> float:
        """Of the finite elements: infinities survive any conversion."""
        peak, strides = 0.0, self.array.strides
        # Any order will do, and that of the memory is the fastest to read.
        by_stride = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
        for block in self.transposed(tuple(by_stride)).blocks():
            high = max(float(block.max(initial=0)), -float(block.min(initial=0)))
            if not math.isfinite(high):
                high = float(np.abs(block[np.isfinite(block)]).max(initial=0))
            peak = max(peak, high)
        return peak


def row_slices(array: Array) -> Iterator[slice]:
    """Cuts the first axis into parts that are small enough to convert in the processor's cache."""
    step = max(_BLOCK_ELEMENTS * len(array) // max(array.size, 1), 1)
    return (slice(start, start + step) for start in range(0, len(array), step))


def _scaled(array: Array, scale: Array | None) -> Array:
    array = array.astype(dtype_of(array.dtype), copy=False)
    return array if scale is None else array * scale


def _blocks(array: Array, scale: Array | None) -> Iterator[Array]:
    if array.size <= _BLOCK_ELEMENTS:
        block = _scaled(array, scale)
        if block.base is not None and not block.flags.c_contiguous:
            # Reading far-apart rows in their own order first makes a transpose 3 times as fast.
            block = block.copy("K")
        is_plain = block.flags.c_contiguous and block.flags.aligned
        yield (block if is_plain else block.copy("C")).reshape(-1)
        return
    step = _BLOCK_ELEMENTS * len(array) // array.size
    for start in range(0, len(array), step or 1):
        # A row that is larger than a block loses its first axis, and is cut along the next.
        rows, only_row = (slice(start, start + step), slice(1)) if step else (start, 0)
        part = None if scale is None else scale[rows if len(scale) > 1 else only_row]
        yield from _blocks(array[rows], part)


def require_float(inputs: Types) -> None:
    for source in inputs:
        if source.kind != "float":
            raise ModelError(
                f"it takes floating-point tensors, and one here is {source.kind}",
                "cast that input to float in the model",
            )


def require_one_type(inputs: Types) -> None:
    dtypes = sorted({source.dtype for source in inputs})
    if len(dtypes) > 1:
        raise ModelError(
            f"its inputs mix {' and '.join(dtypes)} elements", "cast them to one type in the model"
        )


def require_windows_fit(source: TensorType, windows: Sequence[Window]) -> None:
    if len(source.shape) < 3 or source.shape[2:] != tuple(window.size for window in windows):
        raise mismatch(f"a {len(windows)}-D window doesn't suit an input of {list(source.shape)}")


def check_indices(indices: Array, size: int) -> None:
    if ((indices < 0) | (indices >= size)).any():
        raise mismatch(f"an index is out of range for an axis of {size}")


def window_params(windows: Sequence[Window]) -> dict[str, object]:
    return {
        "kernel": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "dilations": [window.dilation for window in windows],
        "pads_begin": [window.pad_begin for window in windows],
        "pads_end": [window.pad_end for window in windows],
    }


def along_channels(vector: Array, rank: int) -> Array:
    """A per-channel vector, shaped to broadcast over a channels-first tensor."""
    return vector.reshape((-1,) + (1,) * (rank - 2))
