"""A subgraph that is not yet a table, so that its operators can still be moved and read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.nodes import Layer
from poolbuild.ir.tensors import Array
from poolbuild.writers.names import Namer

_TYPE_NAMES = {number: name for name, number in schema.TENSOR_TYPES.items()}


def dtype_of(tensor: Table) -> str:
    return _TYPE_NAMES[tensor.values["type"]]


def op_names(text: str) -> frozenset[str]:
    names = frozenset(text.split())
    assert names <= schema.OPERATORS.keys()
    return names


class Operator(NamedTuple):
    """Its inputs and outputs are the indices of tensors."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Table | None
    layer: Layer
    # Why no accelerator may run it, if none may.
    cause: str = ""
    # The two branches of an IF, or the condition and the body of a WHILE.
    blocks: tuple[Subgraph, ...] = ()
    # The lowest version that it declares.
    version: int = 1


class Subgraph:
    """Tensors, and the operators that compute them."""

    def __init__(self, add_buffer: Callable[[bytes], int], namer: Namer, name: str = "") -> None:
        self._add_buffer, self.namer, self.name = add_buffer, namer, name
        self.tensors: list[Table] = []
        self.operators: list[Operator] = []
        self.inputs: Sequence[int] = ()
        self.outputs: Sequence[int] = ()
        # The values of its small constants.
        self.literals: dict[int, Array] = {}
        # Those of its constants of one integer.
        self.numbers: dict[int, int] = {}
        self._by_value: dict[tuple[str, tuple[int, ...], bytes], int] = {}
        # For a tensor that no operator writes, the one that has its elements in another shape.
        self.stand_ins: dict[int, int] = {}

    @property
    def is_delegated(self) -> bool:
        return not self.name.startswith(schema.NO_DELEGATE)

    def add(self, tensor: Table) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def literal(self, values: Any, dtype: str = "int32") -> int:
        """A small constant, such as a shape. Equal ones share a tensor."""
        array = np.asarray(values, np.dtype(dtype).newbyteorder("<"))
        key = dtype, array.shape, array.tobytes()
        if key not in self._by_value:
            tensor = schema.Tensor(
                shape=array.shape,
                type=schema.TENSOR_TYPES[dtype],
                buffer=self._add_buffer(key[2]),
                name=self.namer.fresh("constant"),
                has_rank=None if array.shape else True,
            )
            self._by_value[key] = self.add(tensor)
            self.literals[self._by_value[key]] = array
        return self._by_value[key]

    def like(self, tensor: int, what: str, **changes: Any) -> int:
        name = self.namer.fresh(f"{self.name_of(tensor)}/{what}")
        return self.add(schema.Tensor(**self.tensors[tensor].values | changes | {"name": name}))

    def name_of(self, tensor: int) -> str:
        return str(self.tensors[tensor].values["name"])

    def shape(self, tensor: int) -> Sequence[int]:
        """At the default sizes."""
        sizes: Sequence[int] = self.tensors[tensor].values["shape"]
        return sizes

    def open_shape(self, tensor: int) -> tuple[int, ...]:
        """With -1 for each flexible size."""
        return tuple(self.tensors[tensor].values.get("shape_signature") or self.shape(tensor))

    def any_flexible(self, tensors: Sequence[int]) -> bool:
        return any(-1 in self.open_shape(x) for x in tensors)

    def dtype(self, tensor: int) -> str:
        return dtype_of(self.tensors[tensor])

    def is_constant(self, tensor: int) -> bool:
        return "buffer" in self.tensors[tensor].values

    def widened_weights(self) -> set[int]:
        widening = (x for x in self.operators if x.name == "DEQUANTIZE")
        return {x.outputs[0] for x in widening if self.is_constant(x.inputs[0])}

    def adopt_stand_ins(self, called: Subgraph) -> None:
        """A caller lists the tensors of what it calls, so that `verify` can ask for them."""
        places = {self.name_of(x): x for x in range(len(self.tensors))} if called.stand_ins else {}
        given_back = set(called.outputs)
        for tensor, holder in called.stand_ins.items():
            if called.name_of(holder) not in places:
                places[called.name_of(holder)] = self.add(called.tensors[holder])
            if tensor not in given_back and called.name_of(tensor) in places:
                self.stand_ins[places[called.name_of(tensor)]] = places[called.name_of(holder)]

    def call_of(self, operators: Sequence[Operator], results: Sequence[int], name: str) -> Operator:
        """An IF that always runs these operators, in a subgraph of their own."""
        inner, places = Subgraph(self._add_buffer, self.namer, name), dict[int, int]()
        given = []
        for operator in operators:
            for tensor in (*operator.inputs, *operator.outputs):
                if tensor not in places:
                    places[tensor] = inner.add(self.tensors[tensor])
                    if tensor in self.literals:
                        inner.literals[places[tensor]] = self.literals[tensor]
                    if tensor in self.numbers:
                        inner.numbers[places[tensor]] = self.numbers[tensor]
                    if tensor not in operator.outputs and not self.is_constant(tensor):
                        given.append(tensor)
            inputs, outputs = (tuple(places[x] for x in side) for side in operator[1:3])
            inner.operators.append(operator._replace(inputs=inputs, outputs=outputs))
        inner.inputs, inner.outputs = ([places[x] for x in side] for side in (given, results))
        inputs, last = (self.literal([True], "bool"), *given), operators[-1]
        cause = "" if inner.is_delegated else last.cause
        return Operator("IF", inputs, tuple(results), None, last.layer, cause, (inner, inner))


def with_blocks(subgraph: Subgraph) -> list[Subgraph]:
    """The subgraph, and all those inside it."""
    found = [subgraph]
    for each in found:
        found += dict.fromkeys(x for operator in each.operators for x in operator.blocks)
    return found
