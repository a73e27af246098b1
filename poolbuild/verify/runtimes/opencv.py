"""OpenCV, for Caffe sources. Its `path` is the prototxt and the caffemodel, if there is one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from poolbuild.encoding.text import decode_text
from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.kept import kept


def name() -> str:
    return f"OpenCV {cv2.__version__}"


def run(
    path: tuple[Path, Path | None], inputs: dict[str, Array], wanted: Sequence[str]
) -> dict[str, Array]:
    """`wanted` names layers: OpenCV knows no blob by name. It gives a layer's first top."""
    net = _net(*path)
    for blob, value in inputs.items():
        net.setInput(np.ascontiguousarray(value, np.float32), blob)
    return {layer: np.array(net.forward(layer)) for layer in wanted}


@kept
def _net(graph: Path, weights: Path | None) -> Any:
    text = np.frombuffer(decode_text(graph.read_bytes(), "replace").encode(), np.uint8)
    net = cv2.dnn.readNetFromCaffe(text, np.memmap(weights, mode="r") if weights else text[:0])
    net.enableFusion(False)
    return net
