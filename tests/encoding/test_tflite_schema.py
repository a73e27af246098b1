"""Our declarations of TFLite's schema, against the bindings that LiteRT generates from it."""

from unittest.mock import Mock

import pytest
from ai_edge_litert import schema_py_generated as bindings

from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding import tflite_schema as schema
from poolbuild.writers.tflite import releases

TABLES = {name: value for name, value in vars(schema).items() if isinstance(value, fb.TableType)}
SCALARS = {
    fb.BOOL: "Bool",
    fb.BYTE: "Int8",
    fb.UBYTE: "Uint8",
    fb.SHORT: "Int16",
    fb.INT: "Int32",
    fb.UINT: "Uint32",
    fb.LONG: "Int64",
    fb.ULONG: "Uint64",
    fb.FLOAT: "Float32",
}


def builder_call(function):
    """The builder method that a generated function calls, and its first argument."""
    builder = Mock()
    getattr(bindings, function)(builder, 0)
    ((method, arguments, _),) = builder.method_calls
    return method, arguments[0]


@pytest.mark.parametrize("name", TABLES)
def test_each_field_has_the_slot_and_type_of_the_schema(name):
    table = TABLES[name]
    assert table.name == name
    for field, kind in table.fields.items():
        title = field.title().replace("_", "")
        stored = SCALARS[kind] if isinstance(kind, fb.Scalar) else "UOffsetTRelative"
        assert builder_call(f"{name}Add{title}") == (f"Prepend{stored}Slot", table.slots[field])
        if isinstance(kind, fb.Vector):
            size = kind.item.size if isinstance(kind.item, fb.Scalar) else 4
            assert builder_call(f"{name}Start{title}Vector") == ("StartVector", size)


def test_ops_options_and_types_have_the_numbers_of_the_schema():
    for name, code in schema.OPERATORS.items():
        assert getattr(bindings.BuiltinOperator, name) == code, name
    for table, number in schema.BuiltinOptions.numbers.items():
        assert getattr(bindings.BuiltinOptions, table.name) == number, table.name
    for name, code in schema.TENSOR_TYPES.items():
        assert getattr(bindings.TensorType, name.upper()) == code, name


def test_every_op_has_its_releases():
    assert releases.RELEASES.keys() == schema.OPERATORS.keys()
