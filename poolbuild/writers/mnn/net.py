"""An MNN network under construction: its ops, its tensors and their layouts."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir import ops
from poolbuild.ir.blocks import Block
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import BETWEEN_LAYERS, Layer, Node, constant
from poolbuild.ir.sizes import fixed_shape
from poolbuild.passes.precision import Precision
from poolbuild.writers.base import OpTable
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.copy_barriers import find_copy_barriers
from poolbuild.writers.mnn.fusion import RELU, RELU6, fused_activations
from poolbuild.writers.mnn.packing import packed_nodes
from poolbuild.writers.mnn.schema import BINARY, DATA_TYPES, HELD_AS, OP_TYPES, Format
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.weights import levels_payload, payload, view_of

# The field of a Blob that holds each type.
_BLOB_FIELDS = {"float16": "uint8s", "int8": "int8s", "int32": "int32s", "float32": "float32s"}


class Tensor(NamedTuple):
    """A tensor's number in the file, and its memory layout."""

    number: int
    format: Format


class Net:
    """The ops that have been emitted so far, and the tensor of each node."""

    def __init__(
        self, graph: Graph, namer: Namer, precision: Precision, *, is_quantized: bool
    ) -> None:
        self.precision = precision
        self.is_quantized = is_quantized
        # The tensors that integer kernels may hold as levels.
        self.grids: dict[int, Grid] = {}
        # Those that MNN is left to give their reader's grid.
        self.borrowing: set[int] = set()
        self._packed = packed_nodes(graph)
        self.activations = fused_activations(graph)
        self.barriers = find_copy_barriers(graph, self._packed)
        self.emitted: dict[Layer, list[str]] = {}
        self.op_counts: Counter[str] = Counter()
        # Branches and loop bodies, each after those that it holds.
        self.subgraphs: list[Table] = []
        self._namer = namer
        self._start_empty()

    def _start_empty(self) -> None:
        self.tensors: dict[Node, Tensor] = {}
        # The tensors of each node that gives a tuple, and the blocks of each branch and loop.
        self.parts: dict[Node, Sequence[Tensor]] = {}
        self.blocks: dict[Node, tuple[Block, ...]] = {}
        self.names: list[str] = []
        self.ports: set[Tensor] = set()
        self.operations: list[Table] = []
        self._converted: dict[tuple[Tensor, Format], Tensor] = {}
        self._behind_barrier: dict[Tensor, Tensor] = {}
        self._constants: dict[object, Tensor] = {}
        self._vectors: dict[tuple[int, ...], Tensor] = {}

    def nested(self) -> Net:
        """An empty network of the same file, for a branch or a loop."""
        inner = copy.copy(self)
        inner._start_empty()
        return inner

    def close(self, wish: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> str:
        """Add a nested network to the file, and give its name."""
        name = self._namer.fresh(wish)
        self.subgraphs.append(
            schema.SubGraphProto(
                name=name,
                inputs=[x.number for x in inputs],
                outputs=[x.number for x in outputs],
                tensors=self.names,
                nodes=self.operations,
            )
        )
        return name

    def add(
        self,
        op_type: str,
        parameters: Table | None,
        inputs: Sequence[Tensor],
        wish: str,
        layout: Format = Format.NCHW,
    ) -> Tensor:
        """Append an op that belongs to no layer. It has the name of its tensor."""
        result = self._new_tensor(wish, layout)
        if op_type not in ("Input", "Const"):
            self.op_counts[op_type] += 1
        if op_type == "ConvertTensor" and inputs[0].number in self.grids:
            self.grids[result.number] = self.grids[inputs[0].number]
        self.operations.append(
            schema.Op(
                inputIndexes=[x.number for x in inputs],
                main=parameters,
                name=self.names[-1],
                outputIndexes=[result.number],
                type=OP_TYPES[op_type],
                defaultDimentionFormat=Format.NCHW,
            )
        )
        return result

    def _new_tensor(self, wish: str, layout: Format = Format.NCHW) -> Tensor:
        self.names.append(self._namer.fresh(wish))
        return Tensor(len(self.names) - 1, layout)

    def name_port(self, tensor: Tensor, name: str) -> None:
        for operation in reversed(self.operations):
            if operation.values["outputIndexes"][0] == tensor.number:
                operation.values["name"] = name
                break
        self.names[tensor.number] = name
        self.ports.add(tensor)

    def step_with_outputs(
        self,
        node: Node,
        op_type: str,
        parameters: Table | None,
        inputs: Sequence[Node | Tensor],
        outputs: int,
    ) -> list[Tensor]:
        first = self.step(node, op_type, parameters, *inputs)
        others = [self._new_tensor(self.names[first.number]) for _ in range(outputs - 1)]
        self.operations[-1].values["outputIndexes"] += [x.number for x in others]
        return [first, *others]

    def step(
        self, node: Node, op_type: str, parameters: Table | None, *inputs: Node | Tensor
    ) -> Tensor:
        """One op on the way to a node's result. Inputs that are nodes arrive in its layout."""
        return self._add_for(node, op_type, parameters, inputs, f"{wish_of(node)}/{op_type}")

    def emit(
        self, node: Node, op_type: str, parameters: Table | None, *inputs: Node | Tensor
    ) -> None:
        """The op that gives a node's result, with its activation if that is fused."""
        result = self.activations.get(node, node)
        tensor = self._add_for(node, op_type, parameters, inputs, wish_of(result))
        if result.grid:
            self.grids[tensor.number] = result.grid
        if node in self.barriers.after:
            tensor = self.through_barrier(tensor, node)
        self.tensors[result] = tensor

    def _add_for(
        self,
        node: Node,
        op_type: str,
        parameters: Table | None,
        inputs: Sequence[Node | Tensor],
        wish: str,
    ) -> Tensor:
        layout = self.layout_of(node)
        tensors = [x if isinstance(x, Tensor) else self.tensor(x, layout) for x in inputs]
        if node in self.barriers.before:
            tensors[0] = self.through_barrier(tensors[0], node)
        self.emitted.setdefault(node.layer or BETWEEN_LAYERS, []).append(op_type)
        return self.add(op_type, parameters, tensors, wish, layout)

    def layout_of(self, node: Node) -> Format:
        return Format.NC4HW4 if node in self._packed else Format.NCHW

    def activation_of(self, node: Node) -> ops.Op | None:
        fused = self.activations.get(node)
        if fused or not node.grid or node.grid.low:
            return fused.op if fused else None
        # GPU back ends ignore grids, so the activation that a grid implies is spelt out.
        return (
            RELU6
            if abs(node.grid.high - 6) < node.grid.scale / 2 and node.op.name == "conv"
            else RELU
        )

    def tensor(self, node: Node, layout: Format = Format.NCHW) -> Tensor:
        return self.converted(self.stored(node) if node.is_constant else self.tensors[node], layout)

    def converted(self, source: Tensor, layout: Format) -> Tensor:
        if source.format == layout:
            return source
        if (source, layout) not in self._converted:
            self._converted[source, layout] = self._convert(source, layout)
        return self._converted[source, layout]

    def _convert(self, source: Tensor, layout: Format) -> Tensor:
        wish = f"{self.names[source.number]}/{layout.name}"
        self.emitted.setdefault(BETWEEN_LAYERS, []).append("ConvertTensor")
        parameters = schema.TensorConvertInfo(source=source.format, dest=layout)
        return self.add("ConvertTensor", parameters, [source], wish, layout)

    def through_barrier(self, source: Tensor, node: Node) -> Tensor:
        """The same values, from an op that MNN can't merge with the copies around it."""
        if source not in self._behind_barrier:
            # A product would round large integers.
            function, neutral = ("mul", 1) if node.kind == "float" else ("add", 0)
            inputs = source, self.scalar(neutral, node.kind)
            wish = f"{self.names[source.number]}/fence"
            self._behind_barrier[source] = self.add(
                "BinaryOp", schema.BinaryOp(opType=BINARY[function]), inputs, wish, source.format
            )
            self.emitted.setdefault(BETWEEN_LAYERS, []).append("BinaryOp")
            if source.number in self.grids:
                self.grids[self._behind_barrier[source].number] = self.grids[source.number]
        return self._behind_barrier[source]

    def stored(self, node: Node, dtype: str = "") -> Tensor:
        """A constant as a Const op."""
        dtype = dtype or HELD_AS[node.kind]
        key = view_of(node.weights.array) if dtype == "int8" else node, dtype
        if key not in self._constants:
            levels = node.quantized if dtype == "int8" else None
            data = levels_payload(levels.signed()) if levels else payload(node.weights, dtype)
            blob = schema.Blob(
                dims=fixed_shape(node.shape),
                dataFormat=Format.NCHW,
                dataType=DATA_TYPES[dtype],
                **{_BLOB_FIELDS[dtype]: data},
            )
            self._constants[key] = self.add("Const", blob, [], wish_of(node))
        return self._constants[key]

    def table(self, node: Node, source: Node) -> Tensor:
        """An input of `node` that counts as weights if it is constant, and so may be fp16."""
        is_weights = source.is_constant and source.kind == "float"
        if is_weights and node in self.precision.half:
            return self.stored(source, "float16")
        return self.tensor(source)

    def scalar(self, value: float, kind: str) -> Tensor:
        return self.stored(constant(np.asarray(value, HELD_AS[kind])))

    def vector(self, values: Sequence[int]) -> Tensor:
        key = tuple(values)
        if key not in self._vectors:
            self._vectors[key] = self.stored(constant(np.array(key, np.int64)))
        return self._vectors[key]


OPS: OpTable[Net] = OpTable()
