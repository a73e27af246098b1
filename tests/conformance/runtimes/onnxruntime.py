"""onnxruntime as an app gets it when it sets nothing, and so with its optimiser."""

import numpy as np
import onnxruntime


def run(path, inputs, wanted):
    session = onnxruntime.InferenceSession(path)
    feeds = {name: np.asarray(value) for name, value in inputs.items()}
    return dict(zip(wanted, session.run(wanted, feeds), strict=True))
