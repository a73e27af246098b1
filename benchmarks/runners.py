"""Running a file on one thread of MNN or LiteRT, and timing that."""

import time

import MNN
import numpy as np
from ai_edge_litert.interpreter import Interpreter


def cpu_seconds(run):
    """Of the whole process, so that work on another thread is counted too."""
    start = time.process_time()
    run()
    return time.process_time() - start


def load_on_one_thread(path, inputs=(), **settings):
    """Only a runtime manager sets the threads. MNN 3.6 accepts `thread_num`, and ignores it."""
    manager = MNN.nn.create_runtime_manager(({"backend": 0, "numThread": 1, **settings},))
    return MNN.nn.load_module_from_file(
        str(path), list(inputs), [], shape_mutable=True, runtime_manager=manager
    )


def in_mnn(path, feeds):
    module = load_on_one_thread(path, feeds)
    inputs = []
    for value, declared in zip(feeds.values(), module.get_info()["inputs"], strict=True):
        dtype = MNN.expr.float if value.dtype.kind == "f" else MNN.expr.int
        plain = np.ascontiguousarray(value, "f" if value.dtype.kind == "f" else "i")
        given = MNN.expr.const(plain, value.shape, MNN.expr.NCHW, dtype)
        inputs.append(MNN.expr.convert(given, declared.data_format))
        inputs[-1].fix_as_const()
    return lambda: [
        np.array(MNN.expr.convert(y, MNN.expr.NCHW).read()) for y in module.onForward(inputs)
    ]


def in_litert(path, feeds):
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()

    def run():
        for port in interpreter.get_input_details():
            value = next(x for name, x in feeds.items() if name in port["name"])
            is_as_given = tuple(port["shape"]) == value.shape or not value.ndim
            value = value if is_as_given else np.moveaxis(value, 1, -1)
            interpreter.set_tensor(
                port["index"], value.astype(port["dtype"]).reshape(port["shape"])
            )
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]

    return run
