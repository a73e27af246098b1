"""SSD's default boxes. They depend only on shapes, so they become a constant."""

from __future__ import annotations

import math

import numpy as np

from poolbuild import limits
from poolbuild.errors import ModelError
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed_shape
from poolbuild.ir.tensors import check_size
from poolbuild.readers.caffe.fields import Params, flag, natural, real, repeated
from poolbuild.readers.caffe.layers.rule import Call, Rule

_SAME_RATIO = 1e-6
_MOST_VALUES = 256


def _box_sizes(params: Params) -> list[tuple[float, float]]:
    """The width and the height of each box at one position."""
    smallest, largest, stated = params["min_size"], params["max_size"], params["aspect_ratio"]
    if not smallest or len(largest) not in (0, len(smallest)):
        raise ModelError(
            "its sizes don't pair up", "give a min_size, and one max_size each or none"
        )
    if min(smallest + largest + stated) <= 0 or len(smallest + stated) > _MOST_VALUES:
        raise ModelError(
            "a size or an aspect ratio is out of range",
            f"give positive values, and at most {_MOST_VALUES}",
        )
    ratios = [1.0]
    for ratio in stated:
        if all(abs(ratio - known) >= _SAME_RATIO for known in ratios):
            ratios += [ratio, 1 / ratio] if params["flip"] else [ratio]
    boxes: list[tuple[float, float]] = []
    # The fork truncates the sizes to whole pixels.
    for index, side in enumerate(map(int, smallest)):
        boxes.append((side, side))
        if largest:
            between = math.sqrt(side * int(largest[index]))
            boxes.append((between, between))
        boxes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return boxes


def _stated_pair(params: Params, both: str, prefix: str) -> tuple[float, float] | None:
    """A width and a height, from one field or from two."""
    names = [f"{prefix}_w", f"{prefix}_h"]
    for name in names:
        params.refuse_both(both, name)
    if not any(name in params for name in (both, *names)):
        return None
    width, height = (params[both if both in params else name] or 0 for name in names)
    if min(width, height) <= 0:
        raise ModelError(
            f"{both} is not positive on both axes", f"give {both}, or {' and '.join(names)}"
        )
    return width, height


def _prior_box(call: Call) -> Node:
    params = call.params
    rows, columns = fixed_shape(call.image().shape[2:])
    sizes = np.array(_box_sizes(params), np.float64)
    check_size((2, rows, columns, len(sizes), 4), limits.COMPUTED_ELEMENTS // 4)
    variances = params["variance"] or [0.1]
    if len(variances) not in (1, 4):
        raise ModelError(f"it has {len(variances)} variances", "give one or four")
    stated_image = _stated_pair(params, "img_size", "img")
    if stated_image or any(size % 1 for size in params["min_size"] + params["max_size"]):
        call.step.distrust_runtime("OpenCV ignores the image size, and doesn't truncate box sizes")
    elif "clip" not in params or "variance" not in params:
        call.step.distrust_runtime("OpenCV lacks SSD's defaults for clip and variance")
    image = np.array(stated_image or fixed_shape(call.image(1).shape[2:])[::-1])
    step = np.array(_stated_pair(params, "step", "step") or image / (columns, rows))
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
    centres = ((cells + params["offset"]) * step)[:, :, None]
    with np.errstate(all="ignore"):
        boxes = np.concatenate([(centres - sizes / 2) / image, (centres + sizes / 2) / image], -1)
        if params["clip"]:
            boxes = boxes.clip(0, 1)
        planes = np.stack([boxes, np.broadcast_to(variances, boxes.shape)])
        return compose.floats(planes.reshape(1, 2, -1))


RULES = {
    "PriorBox": Rule(
        _prior_box,
        "prior_box_param",
        {
            **dict.fromkeys(("min_size", "max_size", "aspect_ratio", "variance"), repeated(real())),
            **dict.fromkeys(("img_size", "img_h", "img_w"), natural()),
            **dict.fromkeys(("step", "step_h", "step_w"), real()),
            "flip": flag(True),
            "clip": flag(False),
            "offset": real(0.5),
        },
        bottoms=(2, 2),
    ),
}
