"""Single ops of onnxruntime, for the work at which numpy is several times slower."""

from __future__ import annotations

import functools
import os
from typing import Any, TypeAlias

import numpy as np

from poolbuild.encoding.schemas import onnx_schema
from poolbuild.ir.tensors import Array

Attribute: TypeAlias = int | tuple[int, ...]

_TYPES = {"float32": 1, "float16": 10}
# Below this many elements, numpy is done before onnxruntime has been called.
FEW = 1 << 12
# Starting threads pays from this many products.
_WORTH_THREADS = 1 << 27


def onnxruntime() -> Any:
    # It reports its use unless this is set before it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def quiet_options(*, is_optimised: bool) -> Any:
    """onnxruntime's defaults, but that it prints nothing and its idle threads sleep."""
    options = onnxruntime().SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not is_optimised:
        options.graph_optimization_level = onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def kernel(op: str, *inputs: Array, products: int = 0, **attributes: Attribute) -> Array:
    """What an op of ONNX gives for floats. `products` is about how many it has to form."""
    form = op, tuple(x.dtype.name for x in inputs), tuple(attributes.items())
    # A session with threads is not kept, as hundreds of them would each hold on to theirs.
    session = _session(*form, threads=0) if products >= _WORTH_THREADS else _kept_session(*form)
    result: Array = session.run(None, {str(at): x for at, x in enumerate(inputs)})[0]
    return result


def cast(values: Array, dtype: str) -> Array:
    """As `astype` does, but with the processor's own instructions for half precision."""
    if values.size < FEW or {values.dtype.name, dtype} != _TYPES.keys():
        return values.astype(dtype, copy=False)
    return kernel("Cast", values, to=_TYPES[dtype])


def convolved(op: str, x: Array, weights: Array, *bias: Array, **attributes: Attribute) -> Array:
    """`op` is Conv or ConvTranspose."""
    products = x.size // (x.shape[1] or 1) * weights.size
    return kernel(op, x, weights, *bias, products=products, **attributes)


def multiplied(a: Array, b: Array) -> Array:
    """`a @ b`"""
    if a.dtype != np.float32 or b.dtype != np.float32 or min(a.size, b.size) < FEW:
        return np.asarray(a @ b)
    products = a.size * b.shape[-1]
    if b.ndim == 2 and b.T.flags.c_contiguous:
        rows = kernel("Gemm", a.reshape(-1, len(b)), b.T, products=products, transB=1)
        return rows.reshape(*a.shape[:-1], -1)
    return kernel("MatMul", a, b, products=products)


def _session(
    op: str, dtypes: tuple[str, ...], attributes: tuple[tuple[str, Attribute], ...], threads: int
) -> Any:
    schema = onnx_schema()
    model = schema.ModelProto(ir_version=9, opset_import=[schema.OperatorSetIdProto(version=20)])
    node = model.graph.node.add(op_type=op, input=map(str, range(len(dtypes))), output=["result"])
    for name, value in attributes:
        if isinstance(value, tuple):
            node.attribute.add(name=name, type=schema.AttributeProto.INTS, ints=value)
        else:
            node.attribute.add(name=name, type=schema.AttributeProto.INT, i=value)
    for name, dtype in zip(node.input, dtypes, strict=True):
        model.graph.input.add(name=name).type.tensor_type.elem_type = _TYPES[dtype]
    model.graph.output.add(name="result")
    options = quiet_options(is_optimised=False)
    options.intra_op_num_threads, options.enable_cpu_mem_arena = threads, False
    options.enable_mem_pattern = False
    providers = ["CPUExecutionProvider"]
    return onnxruntime().InferenceSession(model.SerializeToString(), options, providers)


_kept_session = functools.lru_cache(256)(functools.partial(_session, threads=1))
