"""The table of a target's native ops, and the conditions that several targets put on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from poolbuild.ir.nodes import Node, constant_power
from poolbuild.ir.ops import LayerNorm, Loop, Op, Pad, RmsNorm, Standardize
from poolbuild.ir.sizes import smallest

AnyNorm: TypeAlias = Standardize | RmsNorm | LayerNorm
AnyBuilder = TypeVar("AnyBuilder")
AnyOp = TypeVar("AnyOp", bound=Op)
Emit = TypeVar("Emit", bound=Callable[..., object])


class _Entry(NamedTuple):
    """An emitter, and the conditions under which it applies."""

    emit: Callable[..., Any]
    names: Collection[str] | None
    when: Callable[[Node, Any], object] | None
    since: int


class OpTable(Generic[AnyBuilder]):
    """A target's native ops: for each, a function of (builder, node, op) that emits it."""

    def __init__(self) -> None:
        self._entries: dict[type[Op], list[_Entry]] = {}

    def emits(
        self,
        op: type[AnyOp],
        names: Collection[str] | None = None,
        *,
        when: Callable[[Node, AnyOp], object] | None = None,
        since: int = 0,
    ) -> Callable[[Emit], Emit]:
        """Register an emitter, for the ops with these names and the nodes that pass `when`.

        `since` is the first version of the target's system that has the op.
        """

        def register(emit: Emit) -> Emit:
            self._entries.setdefault(op, []).append(_Entry(emit, names, when, since))
            return emit

        return register

    def _find(self, node: Node) -> _Entry | None:
        op = node.op.core
        for entry in self._entries.get(type(op), ()):
            is_named = entry.names is None or op.name in entry.names
            if is_named and (entry.when is None or entry.when(node, op)):
                return entry
        return None

    def has(self, node: Node, version: float = math.inf) -> bool:
        entry = self._find(node)
        return entry is not None and entry.since <= version

    def since(self, node: Node) -> int:
        entry = self._find(node)
        return entry.since if entry else 0

    def emit(self, builder: AnyBuilder, node: Node) -> Any:
        entry = self._find(node)
        assert entry, f"{node} was not lowered"
        return entry.emit(builder, node, node.op.core)


def is_float(node: Node, op: Op) -> bool:
    return node.inputs[0].kind == "float"


def is_numeric(node: Node, op: Op) -> bool:
    return node.kind != "bool"


def has_constant_weights(node: Node) -> bool:
    return all(source.is_constant for source in node.inputs[1:])


def is_square(node: Node, op: Op) -> bool:
    return constant_power(node) == 2 and node.shape == node.inputs[0].shape


def has_short_pads(node: Node, op: Pad) -> bool:
    """Whether each is shorter than its axis, so that one reflection fills it."""
    sizes = node.inputs[0].shape
    return all(max(op.fixed_pairs[axis]) < smallest(sizes[axis]) for axis in op.padded_axes)


def collects_no_rows(node: Node, op: Loop) -> bool:
    return not op.parts(node.inputs).rows


def norm_of(op: AnyNorm) -> Standardize | RmsNorm:
    """Without any scale and shift."""
    return op.norm if isinstance(op, LayerNorm) else op


def is_on_last_axes(node: Node, op: AnyNorm) -> bool:
    axes = norm_of(op).axes
    return axes == tuple(range(axes[0], node.rank))
