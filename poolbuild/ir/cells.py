"""LSTM, GRU and plain recurrent layers, as loops over simpler ops.

The input's share of every step is one large product, made before the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from poolbuild.ir import compose, loops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.recurrent import CellKind

Activation: TypeAlias = Callable[[Node], Node]
_SIGMOID, _TANH = (partial(compose.unary, name) for name in ("sigmoid", "tanh"))


class Cell(NamedTuple):
    """One direction of a layer. The gates are in ONNX's order: iofc, or zrh."""

    kind: CellKind
    weights: Node
    recurrence: Node
    bias: Node
    recurrent_bias: Node
    linear_before_reset: bool = False
    # Applied to the gates, to the candidate state, and to an LSTM's cell state on its way out.
    gate: Activation = _SIGMOID
    candidate: Activation = _TANH
    output: Activation = _TANH
    # An LSTM's weights from its cell state to its gates, and whether it forgets what it replaces.
    peepholes: Node | None = None
    is_coupled: bool = False


def recur(
    cell: Cell, x: Node, initial: Sequence[Node], *, is_reversed: bool, lengths: Node | None = None
) -> list[Node]:
    """The hidden state at each step of [steps, batch, features], and then the last states.

    Beyond its entry in `lengths`, a sequence gives zeros and keeps its states.
    """
    if not cell.linear_before_reset:
        cell = cell._replace(bias=cell.bias + cell.recurrent_bias)
    in_order: Activation = partial(compose.flipped, axis=0) if is_reversed else lambda x: x
    sequences = [compose.linear(in_order(x), cell.weights, cell.bias)]
    if lengths:
        steps = compose.along_axis(in_order(compose.arange_at_run_time(x.shape[0])), 0, 3)
        sequences.append(compose.holds("less", steps, compose.along_axis(lengths, 1, 3)))

    def step(states: Sequence[Node], rows: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        updated = _STEPS[cell.kind](cell, rows[0], *states)
        if not lengths:
            return updated, updated[:1]
        is_within = compose.binary("greater", rows[1], 0)
        kept = [compose.where(is_within, *pair) for pair in zip(updated, states, strict=True)]
        return kept, [compose.where(is_within, updated[0], 0)]

    last, (hidden,) = loops.scan(step, initial, sequences)
    if lengths:
        # As in onnxruntime, a sequence with no steps ends in zeros.
        has_steps = compose.holds("greater", compose.along_axis(lengths, 0, 2), 0)
        last = [state * has_steps for state in last]
    return [in_order(hidden), *last]


def _lstm_step(cell: Cell, given: Node, hidden: Node, memory: Node) -> list[Node]:
    units = hidden.shape[1]
    sums = given + compose.linear(hidden, cell.recurrence)
    gates, candidate = compose.split(sums, 1, [3 * units, units])
    if cell.peepholes:
        to_input, to_output, to_forget = compose.split(cell.peepholes, 0, [units] * 3)
        takes, gives, keeps = compose.split(gates, 1, [units] * 3)
        takes, keeps = cell.gate(takes + memory * to_input), cell.gate(keeps + memory * to_forget)
    else:
        takes, gives, keeps = compose.split(cell.gate(gates), 1, [units] * 3)
    memory = (1 - takes if cell.is_coupled else keeps) * memory + takes * cell.candidate(candidate)
    if cell.peepholes:
        gives = cell.gate(gives + memory * to_output)
    return [gives * cell.output(memory), memory]


def _gru_step(cell: Cell, given: Node, hidden: Node) -> list[Node]:
    units = hidden.shape[1]
    for_gates, for_candidate = compose.split(given, 1, [2 * units, units])
    if cell.linear_before_reset:
        recalled = compose.linear(hidden, cell.recurrence, cell.recurrent_bias)
        to_gates, to_candidate = compose.split(recalled, 1, [2 * units, units])
        update, reset = compose.split(cell.gate(for_gates + to_gates), 1, [units] * 2)
        memory = reset * to_candidate
    else:
        to_gates, to_candidate = compose.split(cell.recurrence, 0, [2 * units, units])
        gates = cell.gate(for_gates + compose.linear(hidden, to_gates))
        update, reset = compose.split(gates, 1, [units] * 2)
        memory = compose.linear(reset * hidden, to_candidate)
    candidate = cell.candidate(for_candidate + memory)
    return [candidate + update * (hidden - candidate)]


def _rnn_step(cell: Cell, given: Node, hidden: Node) -> list[Node]:
    return [cell.candidate(given + compose.linear(hidden, cell.recurrence))]


_STEPS: dict[CellKind, Callable[..., list[Node]]] = {
    "lstm": _lstm_step,
    "gru": _gru_step,
    "rnn": _rnn_step,
}
