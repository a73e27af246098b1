"""The handlers of TFLite's ops, one module per family.

Importing a family registers its handlers. They are imported in this order, commonest first, only
until one has the op that a model needs.
"""

from importlib import import_module

from poolbuild.readers.tflite.model_file import Operator
from poolbuild.readers.tflite.registry import ENTRIES

FAMILIES = (
    *("convolution", "activations", "arithmetic", "movement", "pooling", "reductions", "resize"),
    *("slicing", "values", "indexing", "recurrent", "control_flow", "selection", "signals"),
    "bits",
)


def has_handler(operator: Operator) -> bool:
    key = operator.type, operator.is_custom
    for family in FAMILIES:
        if key in ENTRIES:
            break
        import_module(f"{__name__}.{family}")
    return key in ENTRIES


def every_op() -> frozenset[str]:
    for family in FAMILIES:
        import_module(f"{__name__}.{family}")
    return frozenset(name for name, _ in ENTRIES)
