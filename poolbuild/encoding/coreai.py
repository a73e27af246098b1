"""Everything that poolbuild asks of coreai-core's private names.

Its public authoring API names weights and graphs at random, and records the date and our own file
names. So we hand its compiler a program as MLIR text. The package is a beta, and these names may
move: `tests/encoding/test_coreai.py` shows whether a new version still has them.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from poolbuild.encoding.mlir_bytecode import replace_strings
from poolbuild.errors import ModelError

# Those of iOS and macOS 27.
_DIALECT_VERSION, _BYTECODE_VERSION = 20260409, 6
_RESOURCE = re.compile(r"dense_resource<(\w+)>")
_FOLDED = re.compile(rb"resource_\d{8,}")
_TENSOR_NAME = re.compile(r'<"(\w+)": unit>')


def require_installed() -> None:
    if find_spec("coreai") is None:
        raise ModelError(
            "the target aimodel is written with Apple's coreai-core, which is not installed",
            "run: pip install 'poolbuild[coreai]' (it needs macOS 26 on arm64, or Linux on x86-64)",
        )


def producer() -> str:
    from coreai import _version

    return f"{_version.PACKAGE_NAME} {_version.__version__}"


def ir_module() -> Any:
    """MLIR's Python API, as coreai-core ships it."""
    return import_module("coreai._compiler.ir")


def main_graph(program: Any) -> Any:
    return program._get_graph("main")


def output_names(program: Any) -> set[str]:
    return set(dict(main_graph(program).outputs_spec))


def save_bytecode(text: str, weights: Mapping[str, Any], path: Path) -> None:
    """`weights` has a buffer for each `dense_resource<NAME>` in the text.

    Apple's optional rewrite of a finished module is left out. In 1.0.0b3 it drops a cast from
    floats to integers and back, and reshapes that a product needs.
    """
    # These load in a tenth of the time that coreai.authoring takes.
    ir = ir_module()
    compiler = import_module("coreai._compiler._mlir_libs._coreaiIR._bindings").compiler

    def give_weights(op: Any) -> Any:
        if op.name == "coreai.constant" and (named := _RESOURCE.match(str(op.attributes["value"]))):
            op.attributes["value"] = ir.DenseResourceElementsAttr.get_from_buffer(
                weights[named[1]], f"{named[1]}_data", op.result.type, alignment=16
            )
        return ir.WalkResult.ADVANCE

    with import_module("coreai._compiler.context").Context():
        module = ir.Module.parse(text)
        module.operation.walk(give_weights)
        compiler.serialize_module_to_bytecode(
            module=module,
            package_path=path,
            dialect_version=_DIALECT_VERSION,
            bytecode_version=_BYTECODE_VERSION,
        )
    # Saving folds some constants, and names them by a hash that changes with each process.
    numbers = itertools.count()
    replace_strings(path, lambda x: b"folded%d" % next(numbers) if _FOLDED.fullmatch(x) else x)


def show_tensors(program: Any, names: Sequence[str]) -> None:
    """Makes outputs of these tensors of an `AIProgram`, wherever its main graph still has them."""
    main = main_graph(program)
    found = dict(main.outputs_spec)
    shown: dict[str, Any] = {}
    for op in main.entry_block.operations:
        if len(op.results) == 1:
            shown |= dict.fromkeys(_TENSOR_NAME.findall(str(op.location))[:1], op.results[0])
    # A state is written only if its last token is a result.
    tokens = [name for name, value in found.items() if str(value.type) == "!coreai.token"]
    names = list(dict.fromkeys([*names, *tokens]))
    with main.context, main.location:
        # The setter fails where fewer outputs replace more.
        del main.attributes["res_attrs"]
        main.outputs_spec = [(x, (shown | found)[x]) for x in names if x in shown or x in found]
