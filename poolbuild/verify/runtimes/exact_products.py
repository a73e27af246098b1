"""Keeps onnxruntime's products of 8-bit integers in a source exact on every processor.

On x86 without VNNI, it multiplies uint8 by int8 with an instruction that adds each two products in
16 bits, and clips the sum. Its kernels for uint8 by uint8 are exact. So the model that it is handed
has 128 added to such weights and to their zero points, which means the same. No file is changed.

onnxruntime's own switch for this, `session.x64quantprecision`, works only with its optimiser on.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from poolbuild.encoding.schemas import onnx_schema

_UINT8, _INT8, _INT32 = 2, 3, 6


class _Operand(NamedTuple):
    """Positions among a node's inputs."""

    levels: int
    zero_point: int


# Each op's data and its weights. Without data, the op quantises its own input to uint8.
_PRODUCTS: dict[str, tuple[_Operand | None, list[_Operand]]] = {
    "ConvInteger": (_Operand(0, 2), [_Operand(1, 3)]),
    "MatMulInteger": (_Operand(0, 2), [_Operand(1, 3)]),
    "MatMulIntegerToFloat": (_Operand(0, 4), [_Operand(1, 5)]),
    "QAttention": (_Operand(0, 6), [_Operand(1, 7)]),
    "QGemm": (_Operand(0, 2), [_Operand(3, 5)]),
    "QLinearConv": (_Operand(0, 2), [_Operand(3, 5)]),
    "QLinearMatMul": (_Operand(0, 2), [_Operand(3, 5)]),
    "DynamicQuantizeMatMul": (None, [_Operand(1, 3)]),
    "DynamicQuantizeLSTM": (None, [_Operand(1, 9), _Operand(2, 11)]),
}


def make_products_exact(graph: Any, outer_types: dict[str, int] | None = None) -> None:
    """Rewrites an ONNX graph and its subgraphs in place, its products with 4-bit weights too."""
    types = {**(outer_types or {}), **_evident_types(graph)}
    # Backwards, so that what is inserted moves no node that is still to come.
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                # A higher one lets a product with 4-bit weights round its input.
                attribute.i = 1
            if attribute.HasField("g"):
                make_products_exact(attribute.g, types)
        data, weights = _PRODUCTS.get(node.op_type, (None, []))
        if data and not _has_type(node, data, _UINT8, types):
            continue
        for operand in weights:
            if _has_type(node, operand, _INT8, types):
                for added in reversed(_unsign(node, operand)):
                    graph.node.insert(index, added)


def _evident_types(graph: Any) -> dict[str, int]:
    """Those that need no inference. An operand or its zero point is nearly always among them."""
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant":
            types[node.output[0]] = node.attribute[0].t.data_type
        elif node.op_type == "DynamicQuantizeLinear":
            types[node.output[0]] = _UINT8
    return types


def _has_type(node: Any, operand: _Operand, element: int, types: dict[str, int]) -> bool:
    return any(types.get(node.input[at]) == element for at in operand if at < len(node.input))


def _unsign(node: Any, operand: _Operand) -> list[Any]:
    """Point the node at uint8 copies of an operand, and return the nodes that make them."""
    node.input.extend([""] * (operand.zero_point + 1 - len(node.input)))
    added = []
    for position in operand:
        signed = node.input[position]
        unsigned = f"poolbuild:unsigned:{'+'.join(node.output)}:{position}"
        if signed:
            wide, middle, moved = (f"{unsigned}:{part}" for part in ("wide", "middle", "moved"))
            added += [
                _cast(signed, wide, _INT32),
                _middle_level(middle, _INT32),
                onnx_schema().NodeProto(op_type="Add", input=[wide, middle], output=[moved]),
                _cast(moved, unsigned, _UINT8),
            ]
        else:
            added.append(_middle_level(unsigned, _UINT8))
        node.input[position] = unsigned
    return added


def _cast(source: str, result: str, element: int) -> Any:
    node = onnx_schema().NodeProto(op_type="Cast", input=[source], output=[result])
    node.attribute.add(name="to", type=onnx_schema().AttributeProto.INT, i=element)
    return node


def _middle_level(result: str, element: int) -> Any:
    node = onnx_schema().NodeProto(op_type="Constant", output=[result])
    value = onnx_schema().TensorProto(data_type=element, int32_data=[128])
    node.attribute.add(name="value", type=onnx_schema().AttributeProto.TENSOR, t=value)
    return node
