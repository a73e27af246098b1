"""Why a step is kept from half precision. The manifest gives these texts."""

OVERFLOW = "its values can be beyond half precision's range"
SQUARES = "its squares or exponentials can leave half precision's range"
CONSTANT = "it has a constant that half precision can't hold"
TINY = "its values can be too small for half precision"
DIGITS = "it needs more digits than half precision has"
COUNT = "it computes with counts or positions, which half precision rounds"
PHASE = "it leads to a phase, which half precision rounds"
CHOICE = "rounding its values would change a choice"
MASK = "it prepares a mask that half precision can't hold"
FLOOR = "it is masked, and the GPU's max pool gives no less than -10,000"
RUNNING_SUM = "it adds to a state, which half precision would round at every call"
SAMPLES = "half precision gets it wrong on the samples"
SETTING = "keep-fp32 names it"
SUMS = "its sums would be rounded at every term"
LENGTH = "it leads to durations, and rounding them otherwise would change a length"
# A GPU is near enough in such steps, so these alone don't keep a step from it.
MILD = (SUMS, LENGTH)


def keeps_from_gpus(cause: str) -> bool:
    """Whether it does so at every precision."""
    return cause not in ("", *MILD, SETTING)
