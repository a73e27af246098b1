"""OpenCV as a runtime for .onnx files, with the fusions that an app gets by default."""

import cv2
import numpy as np


def run(path, inputs, wanted):
    net = cv2.dnn.readNetFromONNX(str(path))
    for name, value in inputs.items():
        net.setInput(np.ascontiguousarray(value, np.float32), name)
    return dict(zip(wanted, map(np.array, net.forward(wanted)), strict=True))
