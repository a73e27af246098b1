"""The values that each tensor of a graph can hold, worked out without running it.

`intervals.py` has the arithmetic on one range, and `analysis.py` applies it to a graph.
"""

from poolbuild.ir.ranges.analysis import (
    CERTAIN,
    ORDINARY,
    USUAL,
    Outlook,
    Ranges,
    is_weighted_sum,
    usual_range,
)
from poolbuild.ir.ranges.intervals import INT32, Range, range_of_type

__all__ = [
    "CERTAIN",
    "INT32",
    "ORDINARY",
    "USUAL",
    "Outlook",
    "Range",
    "Ranges",
    "is_weighted_sum",
    "range_of_type",
    "usual_range",
]
