"""The layers that are expected to leave an accelerator, and the setting that forbids any."""

from __future__ import annotations

from collections import Counter

from poolbuild.errors import ModelError, listing
from poolbuild.ir.nodes import Layer
from poolbuild.jobs import ArtifactOptions, Json
from poolbuild.writers.base import Draft, OffAccelerator


def off_accelerator(draft: Draft) -> list[Json]:
    """In the source's order. A layer's cause is that of its own ops, where any has one."""
    by_layer: dict[Layer, list[OffAccelerator]] = {}
    for each in draft.off_accelerator:
        by_layer.setdefault(each.layer, []).append(each)
    return [
        {
            "layer": layer.name,
            "ops": [x.op for x in steps],
            "cause": _main_cause(steps),
            "forecast": True,
        }
        for layer, steps in sorted(by_layer.items(), key=lambda item: item[0][:2])
    ]


def _main_cause(steps: list[OffAccelerator]) -> str:
    own = [x for x in steps if x.is_own] or steps
    return Counter(x.cause for x in own).most_common(1)[0][0]


def require_the_accelerator(draft: Draft, target: str, options: ArtifactOptions) -> None:
    if options.accelerator != "required" or not draft.off_accelerator:
        return
    assert draft.lowered
    every = sorted(draft.off_accelerator, key=lambda x: (not x.is_own, x.layer.number))
    first, others = every[0], dict.fromkeys(x.layer.name for x in every)
    del others[first.layer.name]
    more = f"; so would {listing(others)}" if others else ""
    remedy = 'change or cut off that layer, or set accelerator = "optional"'
    ports = draft.lowered.program.first.inputs + draft.lowered.program.first.outputs
    if any(port.dtype == "int64" for port in ports):
        remedy = 'set integer-ports = "int32"'
    elif "precision is fp32" in first.cause:
        remedy = 'set precision = "fp16"'
    raise ModelError(
        f"accelerator is required, and in {target} this layer is expected to leave it: "
        f"{first.cause}{more}",
        remedy,
        layer=first.layer.name or None,
    )
