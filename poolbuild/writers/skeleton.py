"""What every writer shares: the loop that emits a function, its blocks, and the count of ops.

A target's folder has the same parts:

writer.py   its capabilities, and how it lays out a file around the builder
builder.py  a subclass of `Builder`, which adds one op or one constant in the format's terms
emitters/   a function for each op that the format has
passes/     the rewrites that only it needs
faults/     the faults of its runtimes, and how its files avoid them
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from poolbuild.encoding.chunks import Chunk, PayloadPool
from poolbuild.ir import ops
from poolbuild.ir.blocks import Block, main_block
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import BETWEEN_LAYERS, Layer, Node
from poolbuild.writers.base import Draft, Lowered, OffAccelerator
from poolbuild.writers.names import Namer, PortNames
from poolbuild.writers.op_table import OpTable

# How a format refers to a tensor: by a name, a number or a record.
Tensor = TypeVar("Tensor")


class Builder(Generic[Tensor]):
    """One block of a file under construction. It shares the rest with the other blocks."""

    # Whether a branch or a loop reads the tensors around it as they are, or must be given them.
    sees_outer_tensors: ClassVar[bool] = True

    def __init__(self, table: OpTable[Any], lowered: Lowered, namer: Namer) -> None:
        self._table, self.precision, self.namer = table, lowered.precision, namer
        self.payloads = PayloadPool(compares_contents=lowered.program.has_several_blocks)
        self.emitted: dict[Layer, list[str]] = {}
        self.op_counts: Counter[str] = Counter()
        # The node that is being emitted.
        self.node: Node | None = None
        # The nodes that another op or a port computes along the way.
        self.absorbed: set[Node] = set()
        # The node whose tensor is a model output as it stands, and the name that it must take.
        self.output_names: dict[Node, str] = {}
        self.tensors: dict[Node, Tensor] = {}
        # The tensors of each node that gives a tuple, and the blocks of each branch and loop.
        self.parts: dict[Node, Sequence[Tensor]] = {}
        self.blocks: dict[Node, tuple[Block, ...]] = {}

    def nested(self) -> Self:
        """A builder for another block of the same file. The tensors made in it end with it."""
        inner = copy.copy(self)
        inner.tensors = dict(self.tensors) if self.sees_outer_tensors else {}
        inner.start_block()
        return inner

    def for_function(self) -> Self:
        """A builder for the file's next function. A layer's ops are listed for the first alone."""
        inner = self.nested()
        inner.output_names = {}
        if self.emitted:
            inner.emitted = {}
        return inner

    def start_block(self) -> None:
        """Replace whatever else belongs to one block alone."""

    def emit_function(self, graph: Graph) -> None:
        """Its inputs must have their tensors already."""
        self.emit_block(main_block(graph))
        self.node = None

    def emit_block(self, block: Block) -> None:
        self.blocks = block.inner
        for node in block.steps:
            if node not in self.absorbed:
                self.emit_step(node)

    def emit_step(self, node: Node) -> None:
        self.node = node
        if isinstance(node.op, ops.Pick):
            self.pick(node, node.op.index)
        else:
            self._table.emit(self, node)

    def pick(self, node: Node, index: int) -> None:
        self.tensors[node] = self.parts[node.inputs[0]][index]

    @property
    def layer(self) -> Layer:
        return (self.node.layer if self.node else None) or BETWEEN_LAYERS

    def count(self, op_type: str, layer: Layer | None = None) -> None:
        """Every op of the file is counted here. A constant is no op."""
        self.op_counts[op_type] += 1
        if layer:
            self.emitted.setdefault(layer, []).append(op_type)

    def draft(
        self,
        files: dict[str, list[Chunk]],
        ports: PortNames,
        tensors: Mapping[Node, str],
        warnings: Sequence[str] = (),
        *,
        requires: str,
        off_accelerator: Sequence[OffAccelerator] = (),
    ) -> Draft:
        return Draft(
            files=files,
            inputs=ports.inputs,
            outputs=ports.outputs,
            emitted=self.emitted,
            tensors=dict(tensors),
            warnings=list(warnings),
            ops=self.op_counts,
            requires=requires,
            off_accelerator=off_accelerator,
            names=ports,
        )
