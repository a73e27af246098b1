"""An MNN network under construction: its ops, its tensors and their layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir import ops
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import BETWEEN_LAYERS, Layer, Node, constant
from poolbuild.ir.sizes import fixed_shape
from poolbuild.ir.tensors import view_of
from poolbuild.writers.base import Lowered
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.faults.copy_barriers import find_copy_barriers
from poolbuild.writers.mnn.faults.low_precision import fp32_steps, is_rounded, may_be_blank
from poolbuild.writers.mnn.passes.fusion import RELU, RELU6, fused_activations
from poolbuild.writers.mnn.passes.packing import packed_nodes
from poolbuild.writers.mnn.schema import BINARY, DATA_TYPES, HELD_AS, OP_TYPES, Format
from poolbuild.writers.names import Namer, wish_of
from poolbuild.writers.op_table import OpTable
from poolbuild.writers.skeleton import Builder
from poolbuild.writers.weights import levels_payload, payload

# The field of a Blob that holds each type.
_BLOB_FIELDS = {"float16": "uint8s", "int8": "int8s", "int32": "int32s", "float32": "float32s"}


class Tensor(NamedTuple):
    """A tensor's number in the file, and its memory layout."""

    number: int
    format: Format


class MnnBuilder(Builder[Tensor]):
    """The ops of the network or of one subgraph, and the tensor of each node."""

    sees_outer_tensors = False

    def __init__(
        self, table: OpTable[Self], lowered: Lowered, namer: Namer, *, is_quantized: bool
    ) -> None:
        super().__init__(table, lowered, namer)
        graph = lowered.program.first
        self.is_quantized = is_quantized
        # The tensors that integer kernels may hold as levels.
        self.grids: dict[int, Grid] = {}
        # Tensors with no grid of their own, to which MNN lends that of their reader.
        self.borrowing: set[int] = set()
        self._packed = packed_nodes(graph)
        self.activations = fused_activations(graph)
        self._fp32_steps = fp32_steps(graph)
        self._fp32_steps.update(x for x, y in self.activations.items() if y in self._fp32_steps)
        self.barriers = find_copy_barriers(graph, self._packed)
        if self._fp32_steps or any(node.grid for node in graph.nodes):
            self.barriers.after.update(filter(may_be_blank, graph.nodes))
        # By the view of their levels: the weights of the convolutions that compute in floats.
        self.kernels = {
            view_of(weights.array): weights
            for node in graph.nodes
            if isinstance(node.op, ops.Conv) and not node.grid
            if (weights := node.inputs[1].quantized) and weights.bits == 8
        }
        self.absorbed.update(self.activations.values())
        # Branches and loop bodies, each after those that it holds.
        self.subgraphs: list[Table] = []
        self.start_block()

    def start_block(self) -> None:
        self.names: list[str] = []
        self.ports: set[Tensor] = set()
        self.operations: list[Table] = []
        # By the number of its first result.
        self._makers: dict[int, Table] = {}
        self._converted: dict[tuple[Tensor, Format], Tensor] = {}
        self._behind_barrier: dict[Tensor, Tensor] = {}
        self._constants: dict[object, Tensor] = {}
        self._vectors: dict[tuple[int, ...], Tensor] = {}
        self._unrounded: dict[Tensor, Tensor] = {}
        self.in_fp32: set[int] = set()

    def close(self, wish: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> str:
        """Add a nested network to the file, and give its name."""
        name = self.namer.fresh(wish)
        self.subgraphs.append(
            schema.SubGraphProto(
                name=name,
                inputs=[x.number for x in inputs],
                outputs=[x.number for x in outputs],
                tensors=self.names,
                nodes=self.operations,
                extraTensorDescribe=self.descriptions(),
            )
        )
        return name

    def descriptions(self) -> list[Table] | None:
        """The descriptions of tensors that keep their steps in fp32: see `low_precision.py`."""
        floats = schema.TensorQuantInfo(type=DATA_TYPES["float32"])
        numbers = sorted(self.in_fp32)
        return [schema.TensorDescribe(index=x, quantInfo=floats) for x in numbers] or None

    def keep_in_fp32(self, tensor: Tensor) -> Tensor:
        """If the step that is being emitted needs that."""
        if self.node in self._fp32_steps:
            self.in_fp32.add(tensor.number)
        return tensor

    def add(
        self,
        op_type: str,
        parameters: Table | None,
        inputs: Sequence[Tensor],
        wish: str,
        layout: Format = Format.NCHW,
        layer: Layer | None = None,
    ) -> Tensor:
        """Append an op. It has the name of its tensor."""
        result = self._new_tensor(wish, layout)
        if op_type not in ("Input", "Const"):
            self.count(op_type, layer)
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
        self._makers[result.number] = self.operations[-1]
        return result

    def _new_tensor(self, wish: str, layout: Format = Format.NCHW) -> Tensor:
        self.names.append(self.namer.fresh(wish))
        return self.keep_in_fp32(Tensor(len(self.names) - 1, layout))

    def name_port(self, tensor: Tensor, name: str) -> None:
        if maker := self._makers.get(tensor.number):
            maker.values["name"] = name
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
        return self.add(op_type, parameters, tensors, wish, layout, node.layer or BETWEEN_LAYERS)

    def layout_of(self, node: Node) -> Format:
        return Format.NC4HW4 if node in self._packed else Format.NCHW

    def activation_of(self, node: Node) -> ops.Op | None:
        fused = self.activations.get(node)
        if fused or not node.grid or node.grid.low:
            return fused.op if fused else None
        # GPU back ends ignore grids, so the activation that a grid implies is spelt out.
        ends_at_six = abs(node.grid.high - 6) < node.grid.scale / 2
        return RELU6 if ends_at_six and node.op.name == "conv" else RELU

    def tensor(self, node: Node, layout: Format = Format.NCHW) -> Tensor:
        source = self._operand(node) if node.is_constant else self.tensors[node]
        if not node.inputs:
            # MNN passes this on to the copies that it makes, as to broadcast.
            self.keep_in_fp32(source)
        return self.converted(source, layout)

    def _operand(self, node: Node) -> Tensor:
        """In low precision MNN rounds a constant as it loads it, unless another is made from it."""
        source = self.stored(node)
        if self.node not in self._fp32_steps or not is_rounded(node):
            return source
        if source not in self._unrounded:
            wish = f"{self.names[source.number]}/fp32"
            self._unrounded[source] = self.add("Identity", None, [source], wish)
        return self._unrounded[source]

    def converted(self, source: Tensor, layout: Format) -> Tensor:
        if source.format == layout:
            return source
        if (source, layout) not in self._converted:
            self._converted[source, layout] = self._convert(source, layout)
        return self.keep_in_fp32(self._converted[source, layout])

    def _convert(self, source: Tensor, layout: Format) -> Tensor:
        wish = f"{self.names[source.number]}/{layout.name}"
        parameters = schema.TensorConvertInfo(source=source.format, dest=layout)
        return self.add("ConvertTensor", parameters, [source], wish, layout, BETWEEN_LAYERS)

    def through_barrier(self, source: Tensor, node: Node) -> Tensor:
        """The same values, from an op that MNN can't merge with the copies around it."""
        if source not in self._behind_barrier:
            # A product would round large integers.
            function, neutral = ("mul", 1) if node.kind == "float" else ("add", 0)
            inputs = source, self.scalar(neutral, node.kind)
            wish = f"{self.names[source.number]}/fence"
            self._behind_barrier[source] = self.add(
                "BinaryOp",
                schema.BinaryOp(opType=BINARY[function]),
                inputs,
                wish,
                source.format,
                BETWEEN_LAYERS,
            )
            if source.number in self.grids:
                self.grids[self._behind_barrier[source].number] = self.grids[source.number]
        return self.keep_in_fp32(self._behind_barrier[source])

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
        return self._operand(constant(np.asarray(value, HELD_AS[kind])))

    def vector(self, values: Sequence[int]) -> Tensor:
        key = tuple(values)
        if key not in self._vectors:
            self._vectors[key] = self.stored(constant(np.array(key, np.int64)))
        return self._vectors[key]
