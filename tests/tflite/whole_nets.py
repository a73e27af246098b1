"""Files that hold more than layers: signatures, variables, open sizes and metadata."""

import numpy as np

from tests.support.tflite_nets import RELU, SAME, TANH, LiteNet, table
from tests.tflite.layer_forms import pooled
from tests.tflite.stateful_forms import BATCH, FEATURES, UNITS, lstm_parts, rnn_parts, state

_ADD = table("AddOptions")


def classifier(dtype="float32", grid=None, **fields):
    """From an image of 8 by 8 to three scores."""
    net, options = LiteNet(), table("Conv2DOptions", stride_h=1, stride_w=1)
    x = net.input((1, 8, 8, 3), dtype, grid, name="image", **fields)
    x = net.op("DEQUANTIZE", x, dtype="float32") if grid else x
    x = net.op("CONV_2D", x, net.weights(3, 3, 3, 3), net.weights(3), options=options, name="conv")
    x = pooled(net, "AVERAGE", x, ((3, 3), (2, 2)), SAME, RELU)
    x = net.op("MEAN", x, [1, 2], options=table("ReducerOptions"), name="scores")
    net.gives(net.op("QUANTIZE", x, dtype=dtype, grid=(0.02, 3), name="levels") if grid else x)
    return net


def flexible():
    return classifier(shape_signature=[-1, -1, -1, 3])


def two_signatures():
    """Both read one buffer of weights, and both call their input x."""
    first, options = LiteNet(), table("FullyConnectedOptions")
    second, weights = LiteNet(first), first.buffer(first.values((64, 64)).tobytes())
    for net, key, rows, op in ((first, "encode", 1, "TANH"), (second, "de-code", 3, "SIN")):
        x, shared = (
            net.input((rows, 64), low=0, high=0.1, name="x"),
            net.tensor((64, 64), buffer=weights),
        )
        net.gives(net.op(op, net.op("FULLY_CONNECTED", x, shared, None, options=options)))
        net.sign(key, [op.lower()])
    return first


def _handle(net):
    """Converters name the tensor as its variable."""
    options = table("VarHandleOptions", shared_name="total")
    return net.op(
        "VAR_HANDLE", options=options, outputs=[net.tensor((), "resource", name="total")]
    )[0]


def _read(net, handle):
    return net.op("READ_VARIABLE", handle, dtype="float32", shape=(2, 3))


def accumulator(start=1.5, *, has_a_reader=False):
    """Its resource variable sums its inputs. A second signature may only look at that."""
    net = LiteNet()
    reader, setup = LiteNet(net) if has_a_reader else None, LiteNet(net)
    setup.op("ASSIGN_VARIABLE", _handle(setup), np.full((2, 3), start, "f"), outputs=[])
    once = table("CallOnceOptions", init_subgraph_index=setup.index)
    net.op("CALL_ONCE", options=once, outputs=[])
    x, handle = net.input((2, 3), name="x"), _handle(net)
    total = net.op("ADD", _read(net, handle), x, options=_ADD, shape=(2, 3))
    net.op("ASSIGN_VARIABLE", handle, total, outputs=[])
    net.gives(net.op("SIN", _read(net, handle), name="y"))
    net.sign("serving_default")
    if reader:
        x = reader.input((2, 3), name="x")
        reader.gives(reader.op("ADD", _read(reader, _handle(reader)), x, options=_ADD, name="z"))
        reader.sign("look")
    return net


def stepping(op="LSTM"):
    """An op that takes one step in each call."""
    net = LiteNet()
    x, options = net.input((BATCH, FEATURES), name="x"), {"fused_activation_function": TANH}
    if op == "LSTM":
        weights, states, norms = lstm_parts(net)
        inputs = *weights, *states, *norms
    elif op == "RNN":
        inputs = rnn_parts(net)
    else:
        options["rank"], filters = 2, 2 * UNITS
        learned = net.weights(filters, FEATURES), net.weights(filters, 5), net.weights(UNITS)
        inputs = *learned, state(net, filters * 5)
    net.gives(net.op(op, x, *inputs, options=table(f"{op}Options", **options), name="y"))
    return net


EVERY = (classifier, flexible, two_signatures, accumulator, stepping)
