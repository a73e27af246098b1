"""What a writer declares about its format. The rewrites are chosen from this alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import is_flexible, largest, may_be_empty, smallest
from poolbuild.ir.tensors import DType
from poolbuild.ir.windows import Window
from poolbuild.passes.lower.guards import Guard

# A block of a convolution holds all the cells of its kernel, unless it is "by cell".
BlockForm: TypeAlias = Literal["symmetric", "with zero points", "by cell"]


class PoolForms(NamedTuple):
    """The pools that a format says exactly with one op that rounds down."""

    spatial_ranks: tuple[int, ...]
    # Whether its pools and convolutions can pad at all.
    takes_pads: bool = True
    # Without explicit pads there are only TensorFlow's SAME and VALID.
    explicit_pads: bool = True
    dilation: bool = False
    # Whether an average can divide by the whole kernel, as well as by its real cells.
    counts_padding: bool = True
    # Whether an average that it lacks is best written as a depthwise convolution.
    averages_by_convolving: bool = False
    # The ranks that have an Lp pool, and whether p may be a whole number other than 2.
    lp_ranks: tuple[int, ...] = ()
    any_whole_p: bool = False
    # Whether a max starts from a value above the lowest float, which an empty window then gives.
    max_has_floor: bool = False
    # Whether a padded kernel may be larger than the input.
    oversized_kernels: bool = True
    # Whether the two pads of a 1-D pool or convolution may differ.
    uneven_1d_pads: bool = True

    def says(self, pool: ops.Pool) -> bool:
        windows = pool.windows
        if len(windows) not in (self.lp_ranks if pool.kind == "lp" else self.spatial_ranks):
            return False
        if pool.kind == "lp" and pool.p != 2 and not (self.any_whole_p and pool.p == int(pool.p)):
            return False
        if any(window.is_dilated for window in windows) and not self.dilation:
            return False
        if pool.counts_padding and not (
            self.counts_padding and all(w.overhang == 0 for w in windows)
        ):
            return False
        if not self.oversized_kernels and any(
            w.pad_begin != 0 and w.kernel > smallest(w.size) for w in windows
        ):
            return False
        # Runtimes refuse, or disagree, once a pad is as large as the kernel.
        if any(
            max(largest(w.pad_begin), largest(w.pad_after)) >= w.kernel or w.has_empty_windows
            for w in windows
        ):
            return False
        return self.says_pads(windows)

    def misses_empty_windows(self, pool: ops.Pool) -> bool:
        """Whether no padding can make the format's max give the lowest float in this pool."""
        has_floor = self.max_has_floor and pool.kind == "max"
        return has_floor and any(window.has_empty_windows for window in pool.windows)

    def says_pads(self, windows: tuple[Window, ...]) -> bool:
        if not self.takes_pads:
            return not any(window.is_padded for window in windows)
        if self.explicit_pads and not has_flexible_pads(windows):
            first = windows[0]
            return self.uneven_1d_pads or len(windows) > 1 or first.pad_begin == first.pad_after
        if self.explicit_pads and any(
            w.is_padded and (w.is_dilated or w.stride > w.span) for w in windows
        ):
            # SAME is the one way left to say them, and runtimes disagree on it for these.
            return False
        return all(w.is_same_upper for w in windows) or not any(w.is_padded for w in windows)


def has_flexible_pads(windows: tuple[Window, ...]) -> bool:
    """Whether the pads change with the input's size, so that only SAME can say them."""
    return any(is_flexible((window.pad_begin, window.pad_after)) for window in windows)


def empty_batches(node: Node) -> list[int]:
    """For an op that can't run on a batch of none: the positions of the inputs that may be that."""
    if not node.op.has("needs_a_batch") or smallest(node.shape[0]) > 0:
        return []
    if isinstance(node.op, ops.RoiAlign | ops.RoiMaxPool):
        return [1, 2]
    candidates = node.inputs[: 2 if isinstance(node.op, ops.MatMul) and node.rank > 2 else 1]
    return [
        at for at, x in enumerate(candidates) if x.rank == node.rank and x.shape[0] == node.shape[0]
    ]


def empty_matrix_axes(node: Node) -> list[int]:
    """For a product: which of its rows (-3), its terms (-2) and its columns (-1) may be none."""
    if not isinstance(node.op, ops.MatMul):
        return []
    sizes = (*node.inputs[0].shape[-2:], node.shape[-1])
    return [axis for axis, size in enumerate(sizes, -3) if smallest(size) == 0]


def has_longs(node: Node) -> bool:
    return node.dtype == "long" or any(x.dtype == "long" for x in node.inputs)


class Capabilities(NamedTuple):
    """What a target can do under one artifact's options, such as its deployment target."""

    target: str
    # Whether the writer emits this node as it is. Its windows must also be among `pools`.
    emits: Callable[[Node], bool]
    pools: PoolForms
    max_rank: int
    # Whether sizes may vary at run time.
    flexible: bool = False
    has_functions: bool = False
    # Whether a list of shapes becomes a function for each.
    lists_as_functions: bool = False
    # Whether an app can give one buffer as both ports of a state.
    shares_buffers: bool = False
    # Whether a function must give something besides states.
    needs_an_output: bool = False
    # Whether its images are stored as NHWC, where merging channels with rows would take a copy.
    channels_last: bool = False
    # The element types that its inputs and outputs can have. None is all of them.
    port_types: tuple[str, ...] | None = None
    # What it computes integers in: each in the "source"'s type; in "int32" alone; in int32 and,
    # for a "long" that needs it, in int64; or as a "float".
    integers: Literal["source", "int32", "long", "float"] = "int32"
    # Whether its op for this node also takes longs.
    takes_longs: Callable[[Node], bool] = lambda node: True
    # Whether this artifact's arithmetic is in fp16. It follows from `targets.py` and the precision.
    computes_in_half: bool = False
    # Whether an app's options can make it so, as on a GPU. The one file must suit both precisions.
    is_halved_by_apps: bool = False
    # Whether its RMS norm is safe in half precision.
    has_half_rms_norm: bool = False
    # Whether it can store the quantised weights or table of this node as they are.
    holds_weights: Callable[[Node, ops.Quantized], bool] = lambda node, weights: False
    # Whether it can give this layer weights of 4 bits, in blocks.
    has_four_bits: Callable[[Node], bool] = lambda node: False
    # The best of them that its kernels take, unless it is to have look-up tables instead.
    block_form: BlockForm = "symmetric"
    has_tables: bool = False
    # The highest level to give this layer's weights, where its input is to be quantised too.
    highest_level: Callable[[Node], int] = lambda node: 127
    # Whether an input or an output can be the levels of a grid.
    has_quantized_ports: bool = False
    # These two come from its faults: see `faults.py`.
    workarounds: Mapping[type[ops.Op], Sequence[Callable[[Node, Any], Node | None]]] = (
        MappingProxyType({})
    )
    guards: Sequence[Guard] = ()

    @property
    def may_be_halved(self) -> bool:
        return self.computes_in_half or self.is_halved_by_apps

    def workaround(self, node: Node) -> Node | None:
        """What to write in place of a node that a runtime gets wrong."""
        for rewrite in self.workarounds.get(type(node.op), ()):
            if found := rewrite(node, node.op):
                return found
        return None

    def held_as(self, dtype: DType) -> np.dtype[Any]:
        """In a graph whose integers have been fitted to the target."""
        return np.dtype("int32" if dtype == "int64" and self.integers != "source" else dtype)

    def is_native(self, node: Node) -> bool:
        op = node.op
        if self.integers == "long" and has_longs(node) and not self.takes_longs(node):
            return False
        if isinstance(op, ops.Pool) and not self.pools.says(op):
            return False
        if isinstance(op, ops.MaxWithIndices) and not self.pools.says(ops.Pool("max", op.windows)):
            return False
        if isinstance(op, ops.Conv) and not self.pools.says_pads(op.windows):
            return False
        # For every target, the rewrites deal with amounts that vary and with empty tensors.
        if isinstance(op, ops.Pad) and not op.is_fixed:
            return False
        if isinstance(op, ops.Tile) and is_flexible(op.repeats):
            return False
        if isinstance(op, ops.Reduce) and may_be_empty(node.inputs[0].shape[a] for a in op.axes):
            return False
        if isinstance(op, ops.Softmax) and smallest(node.shape[op.axis]) == 0:
            return False
        if empty_batches(node) or empty_matrix_axes(node):
            return False
        return self.fits_rank(node) and self.emits(node) and self.workaround(node) is None

    def fits_rank(self, node: Node) -> bool:
        # Reshapes merge after lowering, so one through a high rank may yet vanish.
        tensors = (node, *node.inputs)
        return isinstance(node.op, ops.Reshape) or all(x.rank <= self.max_rank for x in tensors)
