"""The protobuf schemas that onnx and coremltools ship, without importing those packages.

Importing either takes about a second. Their generated modules take milliseconds.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from functools import cache
from types import ModuleType
from typing import Any

from poolbuild.errors import ModelError


@cache
def _generated(package: str, folder: str, module: str) -> Any:
    found = importlib.util.find_spec(package)
    if found is None or not found.submodule_search_locations:
        raise ModelError(f"the package {package} is not installed", f"run: pip install {package}")
    # A package of our own over their folder, so that their relative imports resolve.
    alias = f"_poolbuild_{package}_schema"
    if alias not in sys.modules:
        sys.modules[alias] = ModuleType(alias)
        sys.modules[alias].__path__ = [os.path.join(found.submodule_search_locations[0], folder)]
    return importlib.import_module(f"{alias}.{module}")


def onnx_schema() -> Any:
    return _generated("onnx", "", "onnx_ml_pb2")


def coreml_schema(name: str) -> Any:
    """One of Apple's schemas: "Model", "MIL", "NeuralNetwork"..."""
    return _generated("coremltools", "proto", f"{name}_pb2")
