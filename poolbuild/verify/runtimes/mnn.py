"""MNN's Module API, on the CPU.

`MNN.tools` must never be imported: it reports the machine to a server.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import MNN
import numpy as np

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.flat_tables import root_table
from poolbuild.verify.runtimes.kept import kept
from poolbuild.verify.runtimes.streams import Stream

_TENSOR_NAMES_SLOT = 7
_WINOGRAD_MEMORY_LEVEL = 3
_EXPR = MNN.expr


def name() -> str:
    return f"MNN {MNN.version()}"


def run(
    path: Path, inputs: dict[str, Array], wanted: Sequence[str], **settings: object
) -> dict[str, Array]:
    module, shown = _loaded(path, tuple(inputs), tuple(wanted), **settings)
    return forward(module, inputs, shown) if shown else {}


def trace(
    path: Path, inputs: dict[str, Array], wanted: Sequence[str], **settings: object
) -> dict[str, Array]:
    """Without Winograd's method, whose coarse rounding would hide a fault of that size."""
    return run(path, inputs, wanted, has_winograd=False, precision="high", **settings)


@kept
def _loaded(
    path: Path, /, fed: tuple[str, ...], wanted: tuple[str, ...], **settings: object
) -> tuple[Any, list[str]]:
    known = _tensor_names(path)
    shown = [tensor for tensor in dict.fromkeys(wanted) if tensor in known and tensor not in fed]
    options = {}
    if settings:
        has_winograd = settings.pop("has_winograd", True)
        manager = MNN.nn.create_runtime_manager(({"backend": 0, "numThread": 1, **settings},))
        if not has_winograd:
            manager.set_hint(_WINOGRAD_MEMORY_LEVEL, 0)
        options["runtime_manager"] = manager
    return MNN.nn.load_module_from_file(str(path), list(fed), shown, **options), shown


def forward(module: Any, inputs: dict[str, Array], shown: Sequence[str]) -> dict[str, Array]:
    """Run a module that was loaded with these inputs and outputs."""
    declared = _declared(module)
    results = _results(module, [_variable(inputs[name], declared[name]) for name in inputs], shown)
    return {name: _array(result) for name, result in results.items()}


class MnnStream(Stream[Any]):
    """The variable that one call gives goes into the next as it is."""

    settings: ClassVar[Mapping[str, object]] = {}

    def __init__(self, path: Path, states: Mapping[str, str]) -> None:
        super().__init__(path, states)
        self._modules: dict[tuple[str, ...], tuple[Any, list[str]]] = {}

    def step(
        self, function: str | None, inputs: dict[str, Array], wanted: Sequence[str]
    ) -> dict[str, Array]:
        names, asked = tuple(sorted({*inputs, *self.states})), (*wanted, *self.states.values())
        if asked not in self._modules:
            self._modules[asked] = _loaded(self.path, names, asked, **self.settings)
        module, shown = self._modules[asked]
        declared = _declared(module)
        blank = {
            x: np.zeros([abs(n) for n in declared[x].shape])
            for x in self.states
            if x not in self.held
        }
        fed = self.held | {x: _variable(v, declared[x]) for x, v in (blank | inputs).items()}
        results = _results(module, [fed[name] for name in names], shown)
        self.held = {name: results[output] for name, output in self.states.items()}
        return {output: _array(results[output]) for output in wanted if output in results}


call = MnnStream.call


def _declared(module: Any) -> dict[str, Any]:
    info = module.get_info()
    return dict(zip(info["inputNames"], info["inputs"], strict=True))


def _results(module: Any, variables: list[Any], shown: Sequence[str]) -> dict[str, Any]:
    results = module.onForward(variables)
    if len(results) != len(shown):
        raise RuntimeError("MNN could not run the file")
    return dict(zip(shown, results, strict=True))


def _variable(value: Array, declared: Any) -> Any:
    """MNN's Python binding has no int8 arrays, so narrow integers cross it as int32."""
    is_float = declared.dtype == _EXPR.float
    given = np.ascontiguousarray(value, np.float32 if is_float else np.int32)
    held = _EXPR.float if is_float else _EXPR.int
    variable = _EXPR.const(given, list(np.shape(value)), declared.data_format, held)
    return variable if declared.dtype == held else _EXPR.cast(variable, declared.dtype)


def _array(result: Any) -> Array:
    if result.data_format == _EXPR.NC4HW4:
        result = _EXPR.convert(result, _EXPR.NCHW)
    if result.dtype == _EXPR.int8:
        return _array(_EXPR.cast(result, _EXPR.int)).astype(np.int8)
    if 0 in result.shape:
        return np.zeros(result.shape, np.float32 if result.dtype == _EXPR.float else np.int32)
    return np.array(result.read()).reshape(result.shape)


def _tensor_names(path: Path) -> set[str]:
    """MNN refuses a whole request for one unknown name, and can't list the names it knows."""
    with root_table(path) as net:
        return set(net.texts(_TENSOR_NAMES_SLOT))
