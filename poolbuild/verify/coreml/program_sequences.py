"""ML Program's ops that sort, scatter or recur."""

from __future__ import annotations

from typing import Any

import numpy as np

from poolbuild.verify.kernels import multiplied

_COMBINED = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def argsort(x: Any, axis: Any, ascending: Any) -> Any:
    """Apple leaves the order of equal values open. Here the later one is first, unlike in ONNX."""
    return np.flip(np.argsort(-x if ascending else x, int(axis), kind="stable"), int(axis))


def topk(
    x: Any,
    k: Any,
    axis: Any,
    ascending: Any,
    sort: Any = True,
    return_indices: Any = True,
    output_indices_dtype: str = "int32",
) -> Any:
    indices = argsort(x, axis, ascending).take(range(int(k)), int(axis))
    return [np.take_along_axis(x, indices, int(axis)), indices][: 1 + bool(return_indices)]


def scatter(
    data: Any, indices: Any, updates: Any, axis: Any, mode: str, validate_indices: Any = False
) -> Any:
    result = data.copy()
    place: Any = (*[slice(None)] * (int(axis) % data.ndim), indices)
    if mode == "update":
        result[place] = updates
    else:
        _COMBINED[mode].at(result, place, updates)
    return result


def lstm(
    x: Any,
    initial_h: Any,
    initial_c: Any,
    weight_ih: Any,
    weight_hh: Any,
    direction: str,
    output_sequence: Any,
    recurrent_activation: str,
    cell_activation: str,
    activation: str,
    bias: Any = 0,
) -> Any:
    """The gates are in the order input, forget, output, cell."""
    functions = recurrent_activation, cell_activation, activation
    if functions != ("sigmoid", "tanh", "tanh") or direction == "bidirectional":
        raise ValueError("the evaluator lacks that form of lstm")
    h, c, every = initial_h, initial_c, np.empty((len(x), *initial_h.shape), x.dtype)
    given = multiplied(x, weight_ih.T) + bias
    for step in range(len(x))[:: -1 if direction == "reverse" else 1]:
        sums = (given[step] + h @ weight_hh.T).reshape(len(h), 4, -1).swapaxes(0, 1)
        i, f, o = 1 / (1 + np.exp(-sums[:3]))
        c = f * c + i * np.tanh(sums[3])
        every[step] = h = o * np.tanh(c)
    return [every if output_sequence else h[None], h, c]
