"""Small TFLite files, built with LiteRT's own schema bindings and run in its interpreter."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
_MOST_OLD_CODES = 127
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


def _camel(name):
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def table(kind, **fields):
    """The schema's table of that name. A misspelt field is an error."""
    made = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        getattr(made, _camel(name))
        setattr(made, _camel(name), value)
    return made


def _grid(scale, zero_point=0, axis=0):
    scales = np.atleast_1d(scale).astype(np.float32)
    zero_points = np.broadcast_to(zero_point, scales.shape).astype(np.int64)
    return table(
        "QuantizationParameters", scale=scales, zero_point=zero_points, quantized_dimension=axis
    )


class LiteNet:
    """A subgraph. Its tensors are numbers, and a `grid` is (scale, zero point, axis)."""

    def __init__(self, parent=None, seed=0):
        self.random = parent.random if parent else np.random.default_rng(seed)
        self.model = parent.model if parent else _empty_model()
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.index, self.feeds = len(self.model.subgraphs), {}
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="float32", grid=None, name=None, **fields):
        self.graph.tensors.append(
            table(
                "Tensor",
                name=name or f"t{len(self.graph.tensors)}",
                shape=list(shape),
                type=getattr(schema.TensorType, dtype.upper()),
                quantization=grid and _grid(*grid),
                **fields,
            )
        )
        return len(self.graph.tensors) - 1

    def values(self, shape, dtype="float32", low=None, high=None):
        if dtype == "bool":
            return self.random.random(shape) < 0.5
        if "float" in dtype:
            low, high = (-2, 2) if low is None else (low, high)
            return np.asarray(self.random.uniform(low, high, shape), dtype)
        if low is None:
            low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if "8" in dtype else (-9, 9)
        return np.asarray(self.random.integers(low, high, shape, endpoint=True), dtype)

    def input(self, shape, dtype="float32", grid=None, low=None, high=None, **fields):
        return self.fed(self.values(shape, dtype, low, high), grid, **fields)

    def fed(self, value, grid=None, **fields):
        value = _array(value)
        self.graph.inputs.append(at := self.tensor(value.shape, value.dtype.name, grid, **fields))
        self.feeds[self.graph.tensors[at].name] = value
        return at

    def buffer(self, data):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def constant(self, value, grid=None, **fields):
        value = _array(value)
        described = {"shape": value.shape, "dtype": value.dtype.name, "grid": grid} | fields
        return self.tensor(**described, buffer=self.buffer(value.tobytes()))

    def weights(self, *shape, spread=0.5):
        return self.constant(self.values(shape, low=-spread, high=spread))

    def levels(self, shape, scale, axis=0):
        return self.constant(self.values(shape, "int8", -127, 127), (scale, 0, axis))

    def like(self, x, **changes):
        """A new tensor with the type and the grid of `x`."""
        at, given = self.tensor(**changes), self.graph.tensors[x]
        if "dtype" not in changes:
            self.graph.tensors[at].type = given.type
            if "grid" not in changes:
                self.graph.tensors[at].quantization = given.quantization
        return at

    def op(self, name, /, *inputs, options=None, outputs=None, custom=None, **result):
        """An input is a tensor, None, or a list or array for a constant.

        The result is like the first input, but for what `result` says.
        """
        inputs = [x if type(x) is int else -1 if x is None else self.constant(x) for x in inputs]
        results = [self.like(inputs[0], **result)] if outputs is None else outputs
        code = schema.BuiltinOperator.CUSTOM if custom is not None else None
        code = code or getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(
            table(
                "OperatorCode",
                builtin_code=code,
                deprecated_builtin_code=min(code, _MOST_OLD_CODES),
                version=_FIRST_VERSIONS.get(name, 1),
                custom_code=None if custom is None else name,
            )
        )
        operator = table("Operator", inputs=inputs, outputs=results)
        operator.opcodeIndex = len(self.model.operatorCodes) - 1
        operator.customOptions = custom and np.frombuffer(custom, np.uint8)
        kind = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = options
        elif options:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            operator.builtinOptions2 = options
        self.graph.operators.append(operator)
        return results[0] if outputs is None else results

    def gives(self, *outputs):
        self.graph.outputs = list(outputs)
        return self.index

    def sign(self, key, outputs=None):
        """Its inputs go by their tensors' names, and so do its outputs unless they are named."""
        names = [tensor.name for tensor in self.graph.tensors]
        outputs = outputs or [names[at] for at in self.graph.outputs]
        given = zip(outputs, self.graph.outputs, strict=True)
        self.model.signatureDefs.append(
            table(
                "SignatureDef",
                signature_key=key,
                subgraph_index=self.index,
                inputs=[
                    table("TensorMap", name=names[x], tensor_index=x) for x in self.graph.inputs
                ],
                outputs=[table("TensorMap", name=name, tensor_index=x) for name, x in given],
            )
        )

    def save(self, path):
        path.write_bytes(packed(self.model))
        return path


def _empty_model():
    lists = {x: [] for x in ("subgraphs", "operator_codes", "signature_defs", "metadata")}
    return table("Model", version=3, buffers=[table("Buffer")], **lists)


def _array(value):
    """Python's numbers get the 32 bits that TFLite's usually have."""
    array = np.asarray(value)
    is_typed = isinstance(value, np.ndarray | np.generic) or array.dtype == bool
    return array if is_typed else array.astype(np.int32 if array.dtype.kind == "i" else np.float32)


def packed(root, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), identifier)
    return bytes(builder.Output())


def interpreter_of(path, *, has_delegate=True):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    resolver = OpResolverType.AUTO if has_delegate else plain
    return Interpreter(str(path), experimental_op_resolver_type=resolver)


def invoked(interpreter, feeds):
    """Both `feeds` and the results go by their tensors' names."""
    ports = interpreter.get_input_details()
    for port in ports:
        interpreter.resize_tensor_input(port["index"], feeds[port["name"]].shape)
    interpreter.allocate_tensors()
    for port in ports:
        interpreter.set_tensor(port["index"], feeds[port["name"]])
    interpreter.invoke()
    return {x["name"]: interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()}


def run_litert(path, feeds, **options):
    return invoked(interpreter_of(path, **options), feeds)
