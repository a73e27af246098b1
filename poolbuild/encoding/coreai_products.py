"""Changes a loaded Core AI program so that its fp16 matrix products sum in fp32.

`verify/runtimes/coreai.py` says why. No saved artifact is changed.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from poolbuild.encoding.coreai import ir_module, main_graph

# The name of the input that `sum_in_fp32` adds. It is one boolean, and must be true.
TRUE_INPUT = "poolbuild:true"
_WHERE = "coreai.decomposable.broadcasting_where"


def half_products(program: Any) -> list[Any]:
    """The matrix products in fp16, in every graph of an `AIProgram`."""
    found = []

    def visit(op: Any) -> Any:
        if op.name.endswith("batch_matmul") and str(op.result.type.element_type) == "f16":
            found.append(op)
        return ir_module().WalkResult.ADVANCE

    main_graph(program).operation.parent.walk(visit)
    return found


def terms_of(product: Any) -> int:
    """The length of each of a product's sums. Negative if it is flexible."""
    return int(product.operands[0].type.shape[-1])


def sum_in_fp32(program: Any, products: Iterable[Any]) -> None:
    """Before: y = matmul(x, weights)
    After:  y = cast(matmul(cast(x, fp32), cast(where(true, weights, 0), fp32)), fp16)

    The loader would fold the cast of a constant, and gets values below 6e-5 wrong when it does.
    The choice by an input leaves that cast to the runtime, which gets them right.
    """
    ir, main = ir_module(), main_graph(program)

    def step(name: str, dtype: Any, like: Any, *operands: Any) -> Any:
        result = ir.RankedTensorType.get(like.type.shape, dtype)
        return ir.Operation.create(name, [result], list(operands)).result

    with main.context, main.location:
        half, single, true = ir.F16Type.get(), ir.F32Type.get(), _new_input(main)
        for product in products:
            with product.location, ir.InsertionPoint(product):
                factors = list(product.operands)
                if product.parent == main.operation and factors[1].type.rank == 2:
                    zero = ir.Attribute.parse("dense<0.0> : tensor<f16>")
                    zero = ir.Operation.create("coreai.constant", [zero.type], [], {"value": zero})
                    factors[1] = step(_WHERE, half, factors[1], true, factors[1], zero.result)
                factors = [step("coreai.cast", single, x, x) for x in factors]
                wide = step(product.name, single, product.result, *factors)
                product.result.replace_all_uses_with(step("coreai.cast", half, wide, wide))
            product.erase()


def _new_input(main: Any) -> Any:
    ir = ir_module()
    kind = ir.Type.parse("tensor<1xi1>")
    name = ir.DictAttr.get({"coreai.name": ir.StringAttr.get(TRUE_INPUT)})
    names = [*(main.arg_attrs or ()), name]
    signature = ir.FunctionType.get([*main.type.inputs, kind], main.type.results)
    main.function_type, main.arg_attrs = ir.TypeAttr.get(signature), ir.ArrayAttr.get(names)
    return main.entry_block.add_argument(kind, main.location)
