"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

from poolbuild.ir import compose, loops, ops
from poolbuild.ir.cells import Activation, Cell, recur
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.recurrent import GATES, CellKind
from poolbuild.ir.sizes import Size, fixed, is_positive, maximum, mismatch, smallest
from poolbuild.readers.common.data_sizes import assumed, assumed_axis
from poolbuild.readers.onnx.registry import Call, Flag, Floats, Strings, one_of, reads

_KINDS: dict[str, CellKind] = {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn"}
# For each direction that a layer runs in, whether it goes backward.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# The field of `Cell` that each of a direction's activations is, and what it usually is.
_USUAL = {
    "lstm": {"gate": "sigmoid", "candidate": "tanh", "output": "tanh"},
    "gru": {"gate": "sigmoid", "candidate": "tanh"},
    "rnn": {"candidate": "tanh"},
}


class _Function(NamedTuple):
    """An activation that a recurrent layer may name, with its default parameters."""

    apply: Callable[..., Node]
    # The defaults of alpha and beta, as far as it takes them.
    defaults: tuple[float, ...] = ()


FUNCTIONS = {
    "affine": _Function(lambda x, a, b: x * a + b, (1, 0)),
    "elu": _Function(lambda x, a: apply(ops.Elu(a), x), (1,)),
    "hardsigmoid": _Function(lambda x, a, b: apply(ops.HardSigmoid(a, b), x), (0.2, 0.5)),
    "leakyrelu": _Function(lambda x, a: apply(ops.LeakyRelu(a), x), (0.01,)),
    "relu": _Function(lambda x: compose.unary("relu", x)),
    "scaledtanh": _Function(lambda x, a, b: compose.unary("tanh", x * b) * a, (1, 1)),
    "sigmoid": _Function(lambda x: compose.unary("sigmoid", x)),
    "softplus": _Function(lambda x: compose.unary("softplus", x)),
    "softsign": _Function(lambda x: x / (compose.unary("abs", x) + 1)),
    "tanh": _Function(lambda x: compose.unary("tanh", x)),
    "thresholdedrelu": _Function(lambda x, a: x * compose.holds("greater", x, a), (1,)),
}


@reads(*_KINDS, layout=14)
def recurrent(
    call: Call,
    x: Node,
    weights: Node,
    recurrence: Node,
    biases: Node | None = None,
    lengths: Node | None = None,
    hidden: Node | None = None,
    memory: Node | None = None,
    peepholes: Node | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
    layout: Flag = 0,
    linear_before_reset: int = 0,
) -> list[Node]:
    kind, ways = _KINDS[call.op_type], _DIRECTIONS[one_of("direction", direction, _DIRECTIONS)]
    if x.rank != 3 or recurrence.rank != 3 or hidden_size not in (None, recurrence.shape[2]):
        raise mismatch(
            f"weights of {list(recurrence.shape)} don't suit an input of {list(x.shape)}"
        )
    if (kind != "lstm" and (memory or input_forget)) or (kind != "gru" and linear_before_reset):
        raise mismatch("it has an input or an attribute of another kind of layer")
    if layout:
        call.step.distrust_runtime("onnxruntime has no recurrent layers with the batch first")
    x = compose.move_axis(x, layout, 0)
    x = assumed_axis(x, 2, weights.shape[-1]) if weights.rank else x
    given_steps = x.shape[0]
    lengths = _lengths_that_matter(lengths and assumed(lengths, x.shape[1:2]), given_steps)
    if smallest(given_steps) < 1:
        # No runtime takes a sequence without steps, so it gets one, whose results are dropped.
        longer = compose.pad_axis(x, 0, (0, 1))
        x = compose.narrow(longer, 0, 0, maximum(given_steps, 1))
    steps, batch, features = x.shape
    units = fixed(recurrence.shape[2])
    width = GATES[kind] * units

    def each_way(given: Node | None, *shape: Size) -> list[Node]:
        """One part for each direction. What is left out is zeros."""
        if given is None:
            return [compose.expand(compose.floats(0), shape)] * len(ways)
        parts = compose.split(assumed(given, (len(ways), *shape)), 0, [1] * len(ways))
        return [compose.reshape(part, shape) for part in parts]

    given_states = (hidden, memory) if kind == "lstm" else (hidden,)
    states = [each_way(s and compose.move_axis(s, layout, 0), batch, units) for s in given_states]
    names = [name.lower() for name in activations] or [*_USUAL[kind].values()] * len(ways)
    functions = _activations(kind, len(ways), names, (activation_alpha, activation_beta), clip)
    is_usual = not (lengths or peepholes or input_forget or clip) and all(
        name == usual for name, usual in zip(names, cycle(_USUAL[kind].values()))
    )
    results = []
    for way, is_reversed in enumerate(ways):
        bias, recurrent_bias = compose.split(each_way(biases, 2 * width)[way], 0, [width] * 2)
        cell = Cell(
            kind,
            each_way(weights, width, features)[way],
            each_way(recurrence, width, units)[way],
            bias,
            recurrent_bias,
            bool(linear_before_reset),
            peepholes=peepholes and each_way(peepholes, 3 * units)[way],
            is_coupled=bool(input_forget),
            **functions[way],
        )
        initial = [state[way] for state in states]
        learned = cell.weights, cell.recurrence, bias, recurrent_bias
        if is_usual and all(each.is_constant for each in learned) and not loops.is_short(steps):
            op = ops.Recurrent(kind, is_reversed, cell.linear_before_reset)
            results.append(compose.picks(apply(op, x, *learned, *initial)))
        else:
            results.append(recur(cell, x, initial, is_reversed=is_reversed, lengths=lengths))
    sequences, *last = zip(*results, strict=True)
    every_step = compose.narrow(compose.stack(sequences, 1), 0, 0, given_steps)
    ends = [compose.stack(state, layout) for state in last]
    if steps != given_steps:
        ends = [state * is_positive(given_steps) for state in ends]
    return [compose.move_axis(every_step, 2, 0 if layout else 2), *ends]


def _lengths_that_matter(lengths: Node | None, steps: Size) -> Node | None:
    """None where every sequence is known to take all the steps, as exporters often spell out."""
    each = lengths
    while each and isinstance(each.op, ops.Reshape | ops.Tile | ops.Cast):
        each = each.inputs[0]
    if each and each.is_known and each.kind == "int" and set(each.known_value.flat) == {steps}:
        return None
    return lengths and compose.cast(lengths, "int64")


def _activations(
    kind: CellKind, ways: int, names: Sequence[str], numbers: Sequence[Floats], clip: float | None
) -> list[dict[str, Activation]]:
    """For each direction, its functions. Those that take alpha or beta use them up in order."""
    roles = [*_USUAL[kind]] * ways
    # An RNN's default lists two, whatever its direction.
    if len(names) != len(roles) and (kind, len(names)) != ("rnn", 2):
        raise mismatch(f"it lists {len(names)} activations, and takes {len(roles)}")
    unused = [list(given) for given in numbers]

    def made(name: str, role: str) -> Activation:
        function = FUNCTIONS[one_of("an activation", name, FUNCTIONS)]
        pairs = zip(unused, function.defaults, strict=False)
        values = [given.pop(0) if given else default for given, default in pairs]
        if not clip or role == "output":
            return lambda x: function.apply(x, *values)
        return lambda x: function.apply(compose.clip(x, -clip, clip), *values)

    functions = [(role, made(name, role)) for name, role in zip(names, roles, strict=False)]
    each = len(_USUAL[kind])
    return [dict(functions[way * each :][:each]) for way in range(ways)]
