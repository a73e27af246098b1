"""Tells the pixels that an image input takes from values that were scaled or normalised already.

Taken for pixels, those make a nearly black picture. It calibrates to the wrong ranges, and then
verifies perfectly, as the source is given the same picture.
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir.tensors import Array

# Resizing in floats can leave a value a little outside the range.
_LOWEST, _HIGHEST = -0.5, 255.5
# A bright picture stays positive when it is normalised, and then reaches about 3.
_LARGEST_NORMALISED = 8


def unlike_pixels(values: Array) -> str | None:
    """What the values are, in words, if they aren't pixels from 0 to 255."""
    if not values.any():
        return None
    if values.dtype.kind == "b":
        return "booleans"
    low, high = float(values.min()), float(values.max())
    if np.isnan(low):
        return "values that are not numbers"
    is_float = values.dtype.kind == "f"
    is_scaled = is_float and (
        high <= 1 or (high < _LARGEST_NORMALISED and (values != np.rint(values)).any())
    )
    if is_scaled or low < _LOWEST or high > _HIGHEST:
        return f"{'floats' if is_float else 'integers'} from {low:.4g} to {high:.4g}"
    return None
