"""Recurrent layers in their usual form, which some targets have as one op."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from poolbuild.ir.ops.base import Arrays, Op, Types, require_float
from poolbuild.ir.ops.functions import UNARY
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.tensors import Array, TensorType, tuple_of

CellKind: TypeAlias = Literal["lstm", "gru", "rnn"]
GATES: dict[CellKind, int] = {"lstm": 4, "gru": 3, "rnn": 1}


class Recurrent(Op):
    """One direction of a layer with sigmoid gates and tanh. The gates are in ONNX's order.

    Inputs: [steps, batch, features]; the weights of the input and of the hidden state, and a bias
    for each; then the hidden state, and an LSTM's cell state, as [batch, units]. It gives the
    hidden state of every step, and the last states.
    """

    traits = declared("weighted")

    kind: CellKind
    is_reversed: bool = False
    linear_before_reset: bool = False

    @property
    def name(self) -> str:
        return self.kind

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        states = inputs[5:]
        return tuple_of(TensorType((inputs[0].shape[0], *states[0].shape)), *states)

    def evaluate(self, inputs: Arrays) -> Array:
        x, weights, recurrence, bias, recurrent_bias, *states = inputs
        order = slice(None, None, -1 if self.is_reversed else 1)
        rows = []
        for given in (x @ weights.T + bias)[order]:
            states = self._step(given, recurrence, recurrent_bias, states)
            rows.append(states[0])
        return tuple_value(np.stack(rows[order]), *states)

    def _step(self, given: Array, weights: Array, bias: Array, states: list[Array]) -> list[Array]:
        sigmoid, hidden = UNARY["sigmoid"].evaluate, states[0]
        recalled = hidden @ weights.T + bias
        sums = np.split(given + recalled, GATES[self.kind], 1)
        if self.kind == "rnn":
            return [np.tanh(sums[0])]
        if self.kind == "lstm":
            cell = sigmoid(sums[2]) * states[1] + sigmoid(sums[0]) * np.tanh(sums[3])
            return [sigmoid(sums[1]) * np.tanh(cell), cell]
        update, reset, last = sigmoid(sums[0]), sigmoid(sums[1]), slice(-hidden.shape[1], None)
        if self.linear_before_reset:
            memory = reset * recalled[:, last]
        else:
            memory = (reset * hidden) @ weights[last].T + bias[last]
        return [(1 - update) * np.tanh(given[:, last] + memory) + update * hidden]
