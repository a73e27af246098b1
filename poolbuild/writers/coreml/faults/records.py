"""The faults that both Core ML formats avoid. None can be seen on Linux."""

from poolbuild.passes.lower.faults import Fault, Within
from poolbuild.writers.coreml import forms
from poolbuild.writers.coreml.faults import guards

REPORTED = "Core ML, as reported"

SHARED_FAULTS = (
    Fault(
        REPORTED,
        "`pow` with the constant base 2 squares the exponent",
        "`exp(x * ln 2)`",
        "ops/arithmetic",
        [Within(forms.is_native_power)],
    ),
    Fault(
        REPORTED,
        "A model with an input that nothing reads fails to run",
        "A step that reads it",
        "ops/odd_ports",
        [Within(forms.unread_inputs)],
    ),
    Fault(
        "Core ML, by its documentation",
        "An arg-max may pick either of two equal values",
        "A running sum that makes the first the largest, for a mask, integers or clipped values",
        "edges/masked_rows",
        [guards.FIRST_EXTREME],
    ),
)
