"""LSTM and plain recurrent layers, whose ops are faster than a loop and also run in a Session.

MNN's GRU multiplies by its input's weights again at every step, and is slower than a loop.
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder, Tensor
from poolbuild.writers.mnn.emitters.table import OPS


@OPS.emits(ops.Recurrent, ("lstm", "rnn"), when=lambda node, op: not op.is_reversed)
def recurrent(out: MnnBuilder, node: Node, op: ops.Recurrent) -> None:
    """It has an axis for the direction, which the inputs gain and the results lose."""
    x, weights, recurrence, bias, recurrent_bias, *states = node.inputs
    inputs: list[Node | Tensor] = [
        x,
        *(out.table(node, compose.stack([each])) for each in (weights, recurrence)),
        compose.stack([bias + recurrent_bias]),
        *(out.step(node, "Unsqueeze", schema.SqueezeParam(squeezeDims=[0]), s) for s in states),
    ]
    parameters = schema.LSTM(outputCount=fixed(recurrence.shape[1]))
    results = out.step_with_outputs(node, op.kind.upper(), parameters, inputs, 1 + len(states))
    out.parts[node] = [
        out.step(node, "Squeeze", schema.SqueezeParam(squeezeDims=[0 if index else 1]), result)
        for index, result in enumerate(results)
    ]
