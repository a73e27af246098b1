"""A model's part of the manifest."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from poolbuild.compiler.manifest.single_pool import pool_digest
from poolbuild.ir.graph import Port
from poolbuild.ir.sizes import Symbolic
from poolbuild.jobs import Description, Json
from poolbuild.readers.parsed_model import ParsedModel


def describe(model: ParsedModel) -> Description:
    # Thousands of layers have a few shapes between them, and a flexible size is slow to show.
    shown = cache(_plain)
    layers = [
        {
            "name": record.layer.name,
            "op": record.op,
            "type": record.layer.type,
            "input_shapes": list(map(shown, record.input_shapes)),
            "output_shapes": list(map(shown, record.output_shapes)),
            "params": _plain(record.params),
        }
        for record in model.layers
    ]
    pools = [
        {
            "name": pool.layer.name,
            "kind": pool.kind,
            "input_shape": pool.inputs[0].shape,
            "output_shape": pool.outputs[0].shape,
            **pool.resolved,
            "declared": pool.declared,
        }
        for pool in model.pools
    ]
    sections = {
        "inputs": list(map(_port, model.inputs)),
        "outputs": list(map(_port, model.outputs)),
        "layers": layers,
        "pools": _plain(pools),
    }
    return Description(sections, tuple(map(pool_digest, model.pools)), tuple(model.warnings))


def _port(port: Port) -> dict[str, object]:
    return {
        "name": port.name,
        "shape": _plain(port.node.shape),
        "dtype": port.dtype,
        **scale_of(port),
    }


def scale_of(port: Port) -> Json:
    """What the manifest says of a quantised port."""
    return dict(zip(("scale", "zero_point"), port.levels or (), strict=False))


def _plain(value: object) -> Any:
    """Strict JSON: a flexible size is "32..512", and a float has the digits its source typed."""
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        return [item if type(item) is int else _plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, float) and math.isfinite(value):
        return float(str(np.float32(value))) if abs(value) < 3.5e38 else value
    assert isinstance(value, Symbolic | float | bytes), f"{value!r} has no form in JSON"
    return repr(value)
