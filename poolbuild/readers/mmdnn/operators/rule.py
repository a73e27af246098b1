"""How an op is declared, and what its conversion is given."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from poolbuild import limits
from poolbuild.errors import ModelError, UnsupportedError, did_you_mean
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import Shape, axis_of, fixed_shape, mismatch
from poolbuild.ir.tensors import check_size
from poolbuild.readers.assembly import Results, Step
from poolbuild.readers.mmdnn.geometry import Axis
from poolbuild.readers.mmdnn.provenance import Framework
from poolbuild.readers.mmdnn.stored_nodes import NodeDef
from poolbuild.readers.mmdnn.weights import Weights
from poolbuild.readers.remedies import one_of_setting

T = TypeVar("T")
Sizes: TypeAlias = tuple[int | None, ...]

MANY = limits.UNROLLED_STEPS
WINDOW = ("kernel_shape", "strides", "dilations", "dilation", "pads", "auto_pad")
# MMdnn copies these from the source framework onto any node. The graph is channels-last whatever
# `data_format` says, and the recorded shapes are checked against that.
_DESCRIPTIVE = ("dtype", "shape", "data_format", "padding", "paddings", "scope", "feed_weights")
_CORRECT = "correct the graph, or have MMdnn write it again"


class Recorded(NamedTuple):
    """The shapes that a node had in the source framework."""

    inputs: list[Sizes | None]
    output: Sizes | None
    # Whether the model's inputs have the sizes at which these were recorded, batch aside.
    are_current: bool

    def agrees_with(self, shape: Shape) -> bool:
        """A matrix may be recorded as [N, 1, 1, C], so sizes of 1 don't count."""
        if not self.are_current or self.output is None or None in self.output[1:]:
            return True
        return [n for n in shape[1:] if n != 1] == [n for n in self.output[1:] if n != 1]


def stated_axis(stated: int, rank: int) -> int:
    """MMdnn calls the last axis 3, whatever the rank."""
    return axis_of(-1 if stated == 3 and rank < 4 else stated, rank)


def channels_first(x: Node) -> Node:
    if x.rank < 2:
        raise mismatch(f"an input of {list(x.shape)} has no channels")
    return compose.move_axis(x, x.rank - 1, 1)


def channels_last(x: Node) -> Node:
    return compose.move_axis(x, 1, x.rank - 1)


def widened(x: Node, rank: int) -> Node:
    """A matrix as [N, 1, ..., C], which MMdnn takes for the same thing."""
    return compose.reshape(x, (x.shape[0], *[1] * (rank - 2), x.shape[1])) if x.rank == 2 else x


class Call:
    """One node's inputs, attributes and weights, as its conversion sees them."""

    def __init__(
        self,
        step: Step,
        node: NodeDef,
        recorded: Recorded,
        weights: Weights,
        framework: Framework | None,
    ) -> None:
        self.step = step
        self.node = node
        self.recorded = recorded
        self.weights = weights
        self.framework = framework
        self.inputs = [x for x in step.inputs if x]

    @property
    def x(self) -> Node:
        return self.inputs[0]

    def __contains__(self, name: str) -> bool:
        return self.node.attributes.get(name, []) != []

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self.node.attributes[name] if name in self else default
        if value is None:
            raise ModelError(f"it has no attribute {name!r}", _CORRECT)
        if isinstance(value, int) and kind in (int, float, bool):
            value = float(value) if kind is float else bool(value) if kind is bool else int(value)
        if not isinstance(value, kind) or (isinstance(value, float) and not math.isfinite(value)):
            raise ModelError(f"its attribute {name!r} is no valid {kind.__name__}", _CORRECT)
        return value

    def ints(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        values = self.get(name, list, None if default is None else list(default))
        if not all(type(value) is int for value in values):
            raise ModelError(f"its attribute {name!r} is no list of whole numbers", _CORRECT)
        return values

    def axis(self, stated: int) -> int:
        return stated_axis(stated, self.x.rank)

    def declared(self) -> dict[str, object]:
        def is_plain(value: object) -> bool:
            if isinstance(value, list):
                return all(map(is_plain, value))
            return isinstance(value, int | str) or (
                isinstance(value, float) and math.isfinite(value)
            )

        return {
            name: value
            for name, value in sorted(self.node.attributes.items())
            if name not in _DESCRIPTIVE and not name.startswith("_") and is_plain(value)
        }

    def unrecorded(self, fact: str, setting: str, choices: Mapping[str, str]) -> UnsupportedError:
        """For a fact that changes the result, and that only the user can know."""
        return UnsupportedError(
            f"MMdnn doesn't record {fact}",
            one_of_setting(self.step.assembly.source, setting, choices),
        )

    def has_weights(self, name: str, switch: str) -> bool:
        """Whether an optional array exists: as the attribute says, or else as the file does."""
        return self.get(switch, bool, name in self.weights.peek(self.node))

    def arrays(self, **shapes: Shape) -> list[Node]:
        """The node's weights, or stand-ins that let shapes be worked out but nothing be built."""
        needed = {name: fixed_shape(shape) for name, shape in shapes.items()}
        for shape in needed.values():
            if min(shape, default=1) < 1:
                raise mismatch(f"its weights would be empty: {list(shape)}")
            check_size(shape)
        assembly = self.step.assembly
        try:
            if assembly.missing_weights:
                raise assembly.missing_weights
            arrays = self.weights.fetch(self.node, needed)
        except ModelError as error:
            why = error.at(file=assembly.file)
            return [assembly.absent_weights(shape, why) for shape in needed.values()]
        return [constant(a if a.dtype.kind == "f" else a.astype("float64")) for a in arrays]

    def spatial(self, name: str, axes: int, default: int | None = 1) -> list[int]:
        """One value per spatial axis, from a list that may also cover the batch and channels."""
        values = self.ints(name, None if default is None else [default] * axes)
        if name == "strides" and values == [1, 1]:
            return [1] * axes
        if len(values) == axes + 2 and values[0] == values[-1] == 1:
            values = values[1:-1]
        if len(values) != axes:
            raise mismatch(f"{name} {values[:8]} doesn't suit {axes} spatial axes, channels last")
        if min(values) < 1:
            raise ModelError(f"{name} holds {min(values)}", f"give {name} of 1 or more")
        return values

    def window_axes(self, x: Node, kernel: Sequence[int]) -> list[Axis]:
        """`x` is channels-first."""
        axes = x.rank - 2
        mode = self.get("auto_pad", str, "VALID")
        if mode not in ("VALID", "NOTSET", "SAME", "SAME_UPPER", "SAME_LOWER"):
            raise ModelError(f"auto_pad is {mode!r}", "use VALID, SAME_UPPER or SAME_LOWER")
        # Plain SAME is what the Darknet and Paddle parsers call any explicit pads. The parser for
        # Core ML means it, and writes pads of 0 wherever there is a stride.
        has_pads = "pads" in self and not (mode == "SAME" and self.framework == "coreml")
        is_same = mode.startswith("SAME") and not (mode == "SAME" and has_pads)
        sizes, outputs = (
            shape[1:-1] if shape and len(shape) == x.rank else (None,) * axes
            for shape in (self.recorded.inputs[-1], self.recorded.output)
        )
        columns = (
            kernel,
            self.spatial("strides", axes),
            self.spatial("dilation" if "dilation" in self else "dilations", axes),
            self._pads(axes) if has_pads else [None] * axes,
            [is_same] * axes,
            fixed_shape(x.shape[2:]) if self.recorded.are_current else sizes,
            outputs,
        )
        return [Axis._make(values) for values in zip(*columns, strict=True)]

    def _pads(self, axes: int) -> list[tuple[int, int] | None]:
        pads = self.ints("pads")
        if not any(pads):
            return [(0, 0)] * axes
        begins, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]
        if len(pads) == 2 * axes + 4 and not any((begins[0], begins[-1], ends[0], ends[-1])):
            begins, ends = begins[1:-1], ends[1:-1]
        if len(begins) != axes or len(ends) != axes:
            raise mismatch(f"pads {pads[:10]} don't suit {axes} spatial axes, channels last")
        return list(zip(begins, ends, strict=True))


class Rule(NamedTuple):
    """All that the reader knows about one op."""

    convert: Callable[[Call], Results]
    # Those that it reads, and those that have no bearing on its result. Any other is refused.
    attributes: tuple[str, ...] = ()
    # The fewest and the most.
    inputs: tuple[int, int] = (1, 1)

    def check(self, node: NodeDef) -> None:
        fewest, most = self.inputs
        if not fewest <= len(node.inputs) <= most:
            allowed = str(fewest) if fewest == most else f"{fewest} to {most:,}"
            raise ModelError(f"it has {len(node.inputs)} inputs, and takes {allowed}", _CORRECT)
        for name in sorted(node.attributes):
            if name not in self.attributes + _DESCRIPTIVE and not name.startswith("_"):
                raise UnsupportedError(
                    f"the attribute {name[:60]!r} is unknown",
                    did_you_mean(name, self.attributes, "remove it, if it changes no result"),
                )
