"""LSTMs and plain recurrent layers. Each gives its results, and then its variable tensors anew."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, loops, ops
from poolbuild.ir.nodes import Node, apply, node_of
from poolbuild.ir.sizes import Shape, fixed, largest, mismatch, require_positive
from poolbuild.readers.tflite.registry import CONVERT_AGAIN, Call, present, reads
from poolbuild.readers.tflite.scales import Scales, scales_of
from poolbuild.readers.tflite.weights import on_its_own_scale, weights_of

# Runs one direction over [steps, batch, features]. Gives its rows, and then its last states.
Direction: TypeAlias = Callable[[Node], list[Node]]

# Where an LSTM's parts start, among the inputs of one direction. Each has one for every gate.
_WEIGHTS, _RECURRENCE, _PEEPHOLES, _BIASES, _PROJECTION, _PARTS = 0, 4, 8, 11, 15, 17
_TAKES, _KEEPS, _CANDIDATE, _GIVES, _HIDDEN = range(5)
_LARGEST_GATE = 8
_NORM_EPSILON = 1e-8


class _Inputs:
    """An op's inputs by their positions. Those beyond the last are left out."""

    def __init__(self, call: Call, given: Sequence[Node | None]) -> None:
        self.call, self._given = call, given

    def __getitem__(self, position: int) -> Node | None:
        x = self._given[position] if position < len(self._given) else None
        return None if x is None or 0 in x.shape else on_its_own_scale(self.call, x, position)

    def required(self, position: int) -> Node:
        return present([self[position]])[0]

    def matrix(self, position: int) -> Node:
        weights = weights_of(self.call, self.required(position), position)
        if weights.rank != 2:
            raise mismatch(f"it has weights of {list(weights.shape)} where it takes a matrix")
        return weights

    def state(self, position: int, shape: Shape) -> Node:
        x = self.required(position)
        if not self.call.input(position).table["is_variable"]:
            raise mismatch("its state is no variable tensor")
        return compose.reshape(x, shape) if x.rank else compose.expand(x, shape)


def _joined(matrices: Sequence[Node]) -> Node:
    """One above the other. Levels stay levels."""
    parts = [x.quantized.per_channel(0) for x in matrices if x.quantized]
    is_plain = all(x.varies_only_along(0) and x.array.dtype == np.int8 for x in parts)
    if len(parts) < len(matrices) or not is_plain or len({x.shape for x in matrices}) > 1:
        return compose.concat(matrices, 0)
    levels, scale, zero_point = (
        np.concatenate([getattr(x, name) for x in parts])
        for name in ("array", "scale", "zero_point")
    )
    bits = max(x.bits for x in parts)
    return node_of(ops.Quantized(levels, scale, zero_point, bits, parts[0].is_dynamic))


class _Lstm:
    """One direction. Its weights start at the position `first`, and its states at `states`."""

    def __init__(self, inputs: _Inputs, first: int, states: int, norms: int | None = None) -> None:
        self._call, self._inputs, self._states = inputs.call, inputs, states
        if self._call.option("diagonal_recurrent_tensors") or self._call.option("kernel_type"):
            raise UnsupportedError("it is of the diagonal or the basic kind", CONVERT_AGAIN)
        # In ONNX's order. Without an input gate, a cell takes in as much as it forgets.
        self._gates = [*[_TAKES] * bool(inputs[first + _WEIGHTS]), _GIVES, _KEEPS, _CANDIDATE]
        self._weights, self._recurrence = (
            _joined([inputs.matrix(first + part + gate) for gate in self._gates])
            for part in (_WEIGHTS, _RECURRENCE)
        )
        self._biases = {gate: inputs.required(first + _BIASES + gate) for gate in self._gates}
        places = zip(
            (_TAKES, _KEEPS, _GIVES), range(first + _PEEPHOLES, first + _BIASES), strict=True
        )
        self._peepholes = {gate: x for gate, at in places if (x := inputs[at])}
        self._norms = {g: x for g in self._gates if norms and (x := inputs[norms + g])}
        at = first + _PROJECTION
        self._projection = inputs[at] and (inputs.matrix(at), inputs[at + 1])
        self._units = fixed(self._weights.shape[0]) // len(self._gates)

    def __call__(self, x: Node) -> list[Node]:
        batch, bias = x.shape[1], compose.concat(list(self._biases.values()), 0)
        initial = [
            self._inputs.state(self._states, (batch, self._recurrence.shape[1])),
            self._inputs.state(self._states + 1, (batch, self._units)),
        ]
        given = self._saturated(compose.linear(x, self._weights, None if self._norms else bias))
        # Taking one step checks all the shapes.
        self._step(initial, [compose.squeeze(compose.narrow(given, 0, 0, 1), [0])])
        if self._is_usual(x, initial[1], bias):
            learned = self._weights, self._recurrence, bias, bias * 0
            return compose.picks(apply(ops.Recurrent("lstm"), x, *learned, *initial))
        last, rows = loops.scan(self._step, initial, [given])
        return [*rows, *last]

    def _is_usual(self, x: Node, memory: Node, bias: Node) -> bool:
        """Whether it is what some targets have as one op. A cell gains at most 1 in each step."""
        clip, call = self._call.option("cell_clip"), self._call
        is_unclipped = clip <= 0 or (memory.is_constant and largest(x.shape[0]) <= clip)
        has_extras = self._peepholes or self._norms or self._projection or call.scales(0)
        learned = self._weights, self._recurrence, bias
        return (
            is_unclipped
            and not has_extras
            and (len(self._gates), call.activation) == (4, "tanh")
            and all(each.is_constant and not each.quantized for each in learned)
            and not loops.is_short(x.shape[0])
        )

    def _step(self, states: Sequence[Node], rows: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        (hidden, memory), call, units = states, self._call, self._units
        sums = self._saturated(rows[0] + compose.linear(hidden, self._recurrence))
        each = dict(
            zip(self._gates, compose.split(sums, 1, [units] * len(self._gates)), strict=True)
        )
        shared = {}
        if not (self._peepholes or self._norms):
            together = compose.unary("sigmoid", compose.narrow(sums, 1, 0, sums.shape[1] - units))
            parts = compose.split(together, 1, [units] * (len(self._gates) - 1))
            shared = dict(zip(self._gates, parts, strict=False))

        def gate(which: int) -> Node:
            if which in shared:
                return shared[which]
            total = (
                each[which] + memory * self._peepholes[which]
                if which in self._peepholes
                else each[which]
            )
            if self._norms:
                scale = present([self._norms.get(which)])[0]
                total = (
                    apply(ops.Standardize((1,), _NORM_EPSILON), total) * scale + self._biases[which]
                )
            return (
                call.cell_activated(total)
                if which == _CANDIDATE
                else compose.unary("sigmoid", total)
            )

        keeps = gate(_KEEPS)
        takes = gate(_TAKES) if _TAKES in each else 1 - keeps
        memory = _within(keeps * memory + takes * gate(_CANDIDATE), self._memory_limit())
        hidden = gate(_GIVES) * call.cell_activated(memory)
        if self._projection:
            hidden = self._as_projected(hidden)
            hidden = _within(compose.linear(hidden, *self._projection), call.option("proj_clip"))
        if scales := call.scales(self._states):
            hidden = scales.values_of(scales.levels_of(hidden))
        if (hidden.shape, memory.shape) != (states[0].shape, states[1].shape):
            raise mismatch("its weights don't suit its states")
        return [hidden, memory], [hidden]

    def _saturated(self, sums: Node) -> Node:
        """An integer kernel holds the gates' sums in 16 bits, before it adds the recurrence too."""
        if not self._call.scales(0):
            return sums
        if not self._norms:
            return _within(sums, _LARGEST_GATE)
        steps = [self._inner(gate).scale.max() for gate in self._gates]
        ends = compose.floats(np.repeat(steps, self._units) * 2**15)
        return compose.binary("max", compose.binary("min", sums, ends), ends * -1)

    def _as_projected(self, hidden: Node) -> Node:
        """An integer kernel holds it in 8 bits, with the opposite of the stated zero point."""
        if not self._call.scales(0) or not (pair := self._inner(_HIDDEN).pair):
            return hidden
        return compose.clip(hidden, *((level + pair[1]) * pair[0] for level in (-128, 127)))

    def _inner(self, position: int) -> Scales:
        """Those that an integer kernel works with, for each gate and then for its result."""
        file, graph = self._call.reader.file, self._call.subgraph
        tensors = graph.intermediates(self._call.operator)[position:]
        if not (scales := tensors and scales_of(file, graph, tensors[0])):
            raise mismatch("it is quantised, and lacks the scales of its gates")
        return scales

    def _memory_limit(self) -> float:
        """A cell of 16-bit levels ends where they do."""
        limits = [self._call.option("cell_clip")]
        if (scales := self._call.scales(self._states + 1)) and scales.pair:
            limits.append(scales.pair[0] * 2**15)
        return min((limit for limit in limits if limit > 0), default=0)


def _within(x: Node, limit: float) -> Node:
    return compose.clip(x, -limit, limit) if limit > 0 else x


def _rnn(inputs: _Inputs, first: int) -> Direction:
    weights, recurrence, bias = inputs.matrix(first), inputs.matrix(first + 1), inputs[first + 2]

    def step(states: Sequence[Node], rows: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        hidden = inputs.call.cell_activated(rows[0] + compose.linear(states[0], recurrence))
        if hidden.shape != states[0].shape:
            raise mismatch("its weights don't suit its state")
        return [hidden], [hidden]

    def run(x: Node) -> list[Node]:
        initial = inputs.state(first + 3, (x.shape[1], weights.shape[0]))
        last, rows = loops.scan(step, [initial], [compose.linear(x, weights, bias)])
        return [*rows, *last]

    return run


def _over_time(
    call: Call, x: Node, direction: Direction, *, is_reversed: bool = False
) -> list[Node]:
    if x.rank == 2:
        rows, *last = direction(compose.stack([x]))
        return [compose.squeeze(rows, [0]), *last]
    if x.rank != 3:
        raise mismatch(f"it takes a sequence of three axes, and is given {list(x.shape)}")
    # This one option of one op is on unless it is stated.
    time_axis = int(not call.option("time_major", call.type == "BIDIRECTIONAL_SEQUENCE_LSTM"))
    x = compose.move_axis(x, time_axis, 0)
    require_positive(x.shape[0], lambda: "its sequence is empty")
    rows, *last = direction(compose.flipped(x, 0) if is_reversed else x)
    return [
        compose.move_axis(compose.flipped(rows, 0) if is_reversed else rows, 0, time_axis),
        *last,
    ]


def _is_batch_first_lstm(call: Call) -> bool:
    return call.type.endswith("LSTM") and not call.option("time_major", 1)


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def lstm(call: Call, x: Node, *others: Node | None) -> list[Node]:
    return _over_time(call, x, _Lstm(_Inputs(call, [x, *others]), 1, 1 + _PARTS, 3 + _PARTS))


@reads("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN")
def rnn(call: Call, x: Node, *others: Node | None) -> list[Node]:
    return _over_time(call, x, _rnn(_Inputs(call, [x, *others]), 1))


@reads("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def both_ways(call: Call, x: Node, *others: Node | None) -> list[Node]:
    inputs = _Inputs(call, [x, *others])
    ways: list[Direction]
    if call.type.endswith("LSTM"):
        states = 1 + 2 * _PARTS
        ways, second = [_Lstm(inputs, 1, states), _Lstm(inputs, 1 + _PARTS, states + 2)], states + 4
    else:
        ways, second = [_rnn(inputs, 1), _rnn(inputs, 5)], 9
    if any(inputs[at] for at in range(second + 1, 1 + len(others))):
        raise UnsupportedError("it has weights for a second input", "join its two inputs before it")
    if call.option("merge_outputs") and _is_batch_first_lstm(call) and x.shape[:1] != (1,):
        call.step.distrust_runtime("LiteRT reads beyond the states of a merged batch")
    forward, *states_there = _over_time(call, x, ways[0])
    backward, *states_back = _over_time(call, inputs[second] or x, ways[1], is_reversed=True)
    rows = [forward, backward]
    rows = [compose.concat(rows, forward.rank - 1)] if call.option("merge_outputs") else rows
    return [*rows, *states_there, *states_back]


@reads("SVDF")
def svdf(call: Call, x: Node, *others: Node | None) -> list[Node]:
    """Each filter remembers its last results, and each unit sums `rank` filters over those."""
    inputs, rank = _Inputs(call, [x, *others]), call.option("rank")
    features, over_time = inputs.matrix(1), inputs.matrix(2)
    if x.rank != 2 or rank < 1:
        raise mismatch(f"a rank of {rank} doesn't suit an input of {list(x.shape)}")
    batch, (filters, steps) = x.shape[0], over_time.shape
    older = compose.narrow(inputs.state(4, (batch, filters, steps)), 2, 1, steps - 1)
    memory = compose.concat([older, compose.stack([compose.linear(x, features)], 2)], 2)
    terms = compose.reshape(memory * over_time, (batch, filters // rank, rank * steps))
    sums = compose.reduce("sum", terms, [2], keep=False)
    bias = inputs[3]
    return [call.cell_activated(sums + bias if bias else sums), compose.flatten(memory, 1)]
