"""Calling a signature through LiteRT's `CompiledModel`, which takes buffers."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from poolbuild.ir.tensors import Array


def run_signature(
    model: Any,
    key: str,
    inputs: Mapping[str, Array],
    wanted: Collection[str],
    states: Mapping[str, str],
    held: dict[str, Any],
) -> dict[str, Array]:
    """Each state has one buffer in `held`, which is both its input and its output."""
    ports = model.get_input_tensor_details(key)
    for name, port in ports.items():
        if name in inputs and tuple(port["shape"]) != inputs[name].shape:
            model.resize_input_tensor_by_name(key, name, inputs[name].shape)
    fed = {}
    for name, port in ports.items():
        if name in held and name not in inputs:
            fed[name] = held[name]
            continue
        fed[name] = model.create_input_buffer_by_name(key, name)
        is_blank = name in states and name not in inputs
        values = np.zeros(port["shape"]) if is_blank else inputs[name]
        # As bytes, because LiteRT's Python buffers know only some element types.
        fed[name].write(np.ascontiguousarray(values, port["dtype"]).reshape(-1).view(np.int8))
    held.update({name: fed[name] for name in states if name in fed})
    state_of = {output: name for name, output in states.items()}
    given = {
        name: held.get(state_of.get(name, "")) or model.create_output_buffer_by_name(key, name)
        for name in model.get_output_tensor_details(key)
    }
    held.update({name: given[output] for name, output in states.items() if output in given})
    model.run_by_name(key, fed, given)
    # Only now is a length known that depends on the data.
    ports = model.get_output_tensor_details(key)
    return {name: _read(given[name], ports[name]) for name in wanted if name in given}


def _read(buffer: Any, port: dict[str, Any]) -> Array:
    dtype, shape = np.dtype(port["dtype"]), port["shape"]
    data = buffer.read(math.prod(shape) * dtype.itemsize, np.int8)
    return np.asarray(data.view(dtype).reshape(shape))
