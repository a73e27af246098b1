"""Writing small ONNX models, and running them in onnxruntime."""

import os

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


class Net:
    """`net.Relu(x)` adds a node and names its output. An array becomes an initializer."""

    def __init__(self, opset=19, seed=0):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.inputs, self.feeds = [], [], [], {}
        self._bodies = self._nested = 0
        self._declared = {}

    def input(self, shape, name="x", value=None, declared=None):
        value = self.noise(*shape) if value is None else value
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, declared or shape))
        self.feeds[name] = value
        return name

    def declare(self, output, dtype):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._declared[output] = helper.make_tensor_value_info(output, element, None)
        return output

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def weights(self, *shape):
        return self.noise(*shape) * np.float32(np.prod(shape[1:]) ** -0.5)

    def _name_of(self, source):
        if source is None or isinstance(source, str):
            return source or ""
        array = np.asarray(source)
        is_literal = array.dtype == np.float64 and not isinstance(source, np.ndarray)
        name = f"w{len(self.initializers)}"
        self.initializers.append(
            numpy_helper.from_array(array.astype("f") if is_literal else array, name)
        )
        return name

    def __getattr__(self, op_type):
        def add(*inputs, name=None, outputs=1, domain=None, **attributes):
            name = name or f"{op_type.lower()}{len(self.nodes) + self._nested}"
            made = (
                [f"{name}_out{index or ''}" for index in range(outputs)]
                if isinstance(outputs, int)
                else outputs
            )
            sources = list(map(self._name_of, inputs))
            self.nodes.append(
                helper.make_node(op_type, sources, made, name, domain=domain, **attributes)
            )
            return made[0] if len(made) == 1 else made

        return add

    def conv(self, x, inputs, filters, *kernel, **attributes):
        weights = self.weights(filters, inputs // attributes.get("group", 1), *kernel)
        return self.Conv(x, weights, self.noise(filters), **attributes)

    def batch_norm(self, x, channels):
        scale, shift, mean, root = (self.noise(channels) for _ in range(4))
        return self.BatchNormalization(x, scale, shift, mean, root**2 + np.float32(0.5))

    def body(self, build, *dtypes, scalars=0):
        """A subgraph. `build` gets a name for an input of each type, and gives the outputs."""
        self._bodies += 1
        names = [f"body{self._bodies}_in{index}" for index in range(len(dtypes))]
        codes = (helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in dtypes)
        inputs = [
            helper.make_tensor_value_info(name, code, () if index < scalars else None)
            for index, (name, code) in enumerate(zip(names, codes, strict=True))
        ]
        first = len(self.nodes)
        results = [self.Identity(result) for result in build(*names)]
        nodes = self.nodes[first:]
        del self.nodes[first:]
        self._nested += len(nodes)
        outputs = list(map(helper.make_empty_tensor_value_info, results))
        return helper.make_graph(nodes, f"body{self._bodies}", inputs, outputs)

    def loop(self, turns, state, turn, dtype="float32"):
        """`turn` gives the next state from the last."""

        def build(_, goes_on, last):
            return [goes_on, turn(last)]

        body = self.body(build, "int64", "bool", dtype, scalars=2)
        return self.Loop(turns, True, state, body=body)

    def model(self, *outputs):
        results = [self._declared.get(x) or helper.make_empty_tensor_value_info(x) for x in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, results, self.initializers)
        others = {node.domain: 1 for node in self.nodes if node.domain}
        imports = [helper.make_opsetid(*pair) for pair in {"": self.opset, **others}.items()]
        return helper.make_model(graph, ir_version=10, opset_imports=imports)

    def save(self, folder, *outputs, name="net"):
        path = folder / f"{name}.onnx"
        onnx.save(self.model(*(outputs or self.nodes[-1].output)), path)
        return path


def _onnxruntime():
    # It reports its use unless this is set before it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def save_optimised(path):
    """The path of the file that onnxruntime's optimiser makes of this one."""
    onnxruntime, saved = _onnxruntime(), path.with_stem(f"{path.stem}-optimised")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(saved)
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return saved


def onnxruntime_session(path, *, optimises=False):
    """A function from inputs to outputs, both by name."""
    onnxruntime = _onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def run_onnxruntime(path, feeds):
    return onnxruntime_session(path)(feeds)


def run_onnx_reference(path, feeds):
    evaluator = ReferenceEvaluator(str(path))
    return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))
