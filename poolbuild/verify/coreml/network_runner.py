"""Running a NeuralNetwork, in single precision, with exact shapes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from poolbuild.ir.tensors import Array
from poolbuild.verify.coreml.network_layers import LAYERS


def _preprocessed(image: Array, scaler: Any, color: str) -> Array:
    biases = {"R": scaler.redBias, "G": scaler.greenBias, "B": scaler.blueBias}
    shift = [scaler.grayBias] if color == "GRAY" else [biases[channel] for channel in color]
    return np.asarray(image * scaler.channelScale + np.reshape(shift, (-1, 1, 1)), np.float32)


def run_network(
    network: Any, inputs: dict[str, Array], colors: dict[str, str], wanted: Sequence[str]
) -> dict[str, Array]:
    if not network.arrayInputShapeMapping:
        raise ValueError("the evaluator lacks the rank-5 mapping of iOS 12 and before")
    values = {name: value.astype(np.float32) for name, value in inputs.items()}
    for step in network.preprocessing:
        name = step.featureName
        values[name] = _preprocessed(values[name], step.scaler, colors[name])
    needed, layers = Counter(wanted), []
    for layer in reversed(network.layers):
        if any(name in needed for name in layer.output):
            needed.update(layer.input)
            layers.append(layer)
    for layer in reversed(layers):
        kind = layer.WhichOneof("layer")
        if kind not in LAYERS:
            raise ValueError(f"the evaluator lacks the layer {kind}")
        result = LAYERS[kind](getattr(layer, kind), *(values[name] for name in layer.input))
        for source in layer.input:
            needed[source] -= 1
            if not needed[source]:
                del values[source]
        (name,) = layer.output
        values[name] = np.atleast_1d(result).astype(np.float32, copy=False)
    return {name: values[name] for name in wanted if name in values}
