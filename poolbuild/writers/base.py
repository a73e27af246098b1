"""What a writer provides."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

from poolbuild.encoding.chunks import Chunk
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import Grid, Levels
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.ops import LayerNorm, Op, RmsNorm, Standardize
from poolbuild.jobs import ArtifactOptions, SavedFile
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.pipeline import Passes
from poolbuild.passes.precision import Precision

Builder = TypeVar("Builder")
AnyOp = TypeVar("AnyOp", bound=Op)
Emit = TypeVar("Emit", bound=Callable[..., object])


class Rounding(NamedTuple):
    """What poolbuild quantised that the source had in floats, by the source's names."""

    # For each layer, the bits of its weights or its table.
    bits: Mapping[str, int] = MappingProxyType({})
    # The layers that quantise their input as the model runs.
    dynamic: frozenset[str] = frozenset()
    # For each tensor, its grid.
    grids: Mapping[str, Grid] = MappingProxyType({})


class Draft(NamedTuple):
    """An artifact that is laid out but not yet written. Its weights have not been copied."""

    # By path within the artifact, or by "" if the artifact is one file.
    files: dict[str, list[Chunk]]
    # Source names to the artifact's own.
    inputs: dict[str, str]
    outputs: dict[str, str]
    # The target's ops that each layer became.
    emitted: dict[Layer, list[str]]
    # The artifact's name for each node, which verification uses to find where values diverge.
    tensors: dict[Node, str]
    warnings: list[str]
    # How many ops of each kind the file has, by the format's names. Constants aren't ops.
    ops: Mapping[str, int]
    # The graph that was written. If there is one for each listed shape, the first.
    lowered: Lowered | None = None
    # By the artifact's name for a port whose layout changed: the transpose back to the source's.
    port_axes: Mapping[str, tuple[int, ...]] = MappingProxyType({})
    # What it was built as. For a quantised source, that is the precision that describes it best.
    precision: str = "fp32"
    rounding: Rounding = Rounding()
    # In place of `files`, for a format that a library writes: it saves the artifact at a path.
    save: Callable[[Path], tuple[SavedFile, ...]] | None = None


class Lowered(NamedTuple):
    """A graph that holds only the target's own ops, and how precisely to write each of them."""

    graph: Graph
    precision: Precision


class IntegerKernels(NamedTuple):
    """For a format that says which ops run on integers. Others only mark what is rounded."""

    # See `passes.quantize.kernels.Kernels`.
    result_grid: Callable[[Node, Grid | None], Grid | None]
    # Whether it has an average pool on integers, which keeps its input's grid.
    has_average_pool: bool = False
    # A pass that brings quantised weights into the forms that its kernels take.
    with_weights: Callable[[Graph], Graph] = lambda graph: graph
    # Whether the kernels can stand in a graph with branches or loops.
    allow_control_flow: bool = True
    # The type in which the kernels should hold this graph's levels.
    levels_for: Callable[[Graph], Levels] = lambda graph: "int8"


class Writer(NamedTuple):
    """`compiler/drafting.py` runs these in order. The options are the target's `used_options`."""

    capabilities: Callable[[ArtifactOptions], Capabilities]
    # Gets one graph, or one for each listed shape if the capabilities ask for that.
    write: Callable[[Sequence[Lowered], ArtifactOptions], Draft]
    # The target's own passes. Those before lowering may add notes for the user to the list.
    before_lowering: Callable[[Capabilities, list[str]], Passes] = lambda target, notes: {}
    after_lowering: Passes = MappingProxyType({})
    integer_kernels: IntegerKernels | None = None


class _Entry(NamedTuple):
    """An emitter, and the conditions under which it applies."""

    emit: Callable[..., Any]
    names: Collection[str] | None
    when: Callable[[Node, Any], object] | None
    since: int


class OpTable(Generic[Builder]):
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

    def emit(self, builder: Builder, node: Node) -> Any:
        entry = self._find(node)
        assert entry, f"{node} was not lowered"
        return entry.emit(builder, node, node.op.core)


def is_float(node: Node, op: Op) -> bool:
    return node.inputs[0].kind == "float"


def is_number(node: Node, op: Op) -> bool:
    return node.kind != "bool"


def has_constant_weights(node: Node) -> bool:
    return all(source.is_constant for source in node.inputs[1:])


def is_on_last_axes(node: Node, op: Standardize | RmsNorm | LayerNorm) -> bool:
    axes = op.norm.axes if isinstance(op, LayerNorm) else op.axes
    return axes == tuple(range(axes[0], node.rank))
