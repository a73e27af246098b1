"""OpenCV, for Caffe sources. Its `path` is the prototxt and the caffemodel, if there is one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from poolbuild.encoding.text import decode_text
from poolbuild.ir.tensors import Array


def name() -> str:
    return f"OpenCV {cv2.__version__}"


def run(
    path: tuple[Path, Path | None], inputs: dict[str, Array], wanted: Sequence[str]
) -> dict[str, Array]:
    """`wanted` names layers: OpenCV knows no blob by name. It gives a layer's first top."""
    graph, weights = path
    text = np.frombuffer(decode_text(graph.read_bytes(), "replace").encode(), np.uint8)
    net = cv2.dnn.readNetFromCaffe(text, np.fromfile(weights, np.uint8) if weights else text[:0])
    net.enableFusion(False)
    net.enableWinograd(False)
    for blob, value in inputs.items():
        net.setInput(np.ascontiguousarray(value, np.float32), blob)
    return {layer: np.array(net.forward(layer)) for layer in wanted}
