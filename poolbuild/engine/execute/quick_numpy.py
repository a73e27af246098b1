"""Importing numpy in a worker without its docstrings and type aliases.

They take a third of its import, which is a sixth of a small model's whole build. This is for
worker processes only: a user's own process gets the whole of numpy.
"""

import importlib
import sys
from types import ModuleType

_DOCSTRINGS = ("numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars")
_ALIASES = "numpy._typing"


class _Aliases(ModuleType):
    """Has the one name that numpy's own annotations need. Any other brings in the real module."""

    NDArray = list

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(_ALIASES) is self:
            del sys.modules[_ALIASES]
        return getattr(importlib.import_module(_ALIASES), name)


def import_numpy() -> None:
    if "numpy" in sys.modules:
        return
    stand_ins = {name: ModuleType(name) for name in _DOCSTRINGS} | {_ALIASES: _Aliases(_ALIASES)}
    sys.modules.update(stand_ins)
    try:
        importlib.import_module("numpy")
    finally:
        # Whatever imports one of them later gets the real one.
        for name, module in stand_ins.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
