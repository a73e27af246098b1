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
# A GPU is near enough in such steps, so this one alone doesn't keep a step from it.
SUMS = "its sums would be rounded at every term"


def keeps_from_gpus(cause: str) -> bool:
    """Whether it does so at every precision."""
    return cause not in ("", SUMS, SETTING)
