"""An LSTM and a GRU with seeded weights, in forms that the peers can convert."""

import numpy as np
import onnx

from tests.support.onnx_nets import Net

STEPS, UNITS = 200, 256


def one_layer(kind, folder):
    """Its source, and inputs for it."""
    gates, attributes = (4, {}) if kind == "LSTM" else (3, {"linear_before_reset": 1})
    net = Net(opset=17)
    weights = (net.weights(gates * UNITS, UNITS)[None] for _ in range(2))
    x, bias = net.input((STEPS, 1, UNITS)), net.noise(1, 2 * gates * UNITS)
    # MNN's converter crashes on an LSTM with no initial states.
    zeros = [np.zeros((1, 1, UNITS), "f")] * (2 if kind == "LSTM" else 1)
    y = getattr(net, kind)(x, *weights, bias, None, *zeros, hidden_size=UNITS, **attributes)
    model = onnx.shape_inference.infer_shapes(net.model(net.Squeeze(y, np.array([1]))))
    onnx.save(model, path := folder / "layer.onnx")
    return path, net.feeds
