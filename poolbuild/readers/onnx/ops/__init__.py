"""The handlers of ONNX's ops, one module per family.

Importing a family registers its handlers. Most models need only the common families, so the others
are imported when a model has an op that isn't in those.
"""

from functools import cache
from importlib import import_module

from poolbuild.readers.onnx.registry import VERSIONS

COMMON_FAMILIES = (
    "activations",
    "arithmetic",
    "convolution",
    "indexing",
    "movement",
    "normalization",
    "pooling",
    "reductions",
    "resize",
    "values",
)

for _family in COMMON_FAMILIES:
    import_module(f"{__name__}.{_family}")
_COMMON_OPS = frozenset(VERSIONS)


def has_handler(op_type: str) -> bool:
    return op_type in _COMMON_OPS or op_type in every_op()


@cache
def every_op() -> frozenset[str]:
    from pkgutil import iter_modules

    for family in iter_modules(__path__):
        import_module(f"{__name__}.{family.name}")
    return frozenset(VERSIONS)
