"""The other ways in which apps call MNN, as a runtime module. `path` is (the way, the file)."""

import MNN
import numpy as np

from poolbuild.verify.runtimes.mnn import forward


def run(path, inputs, wanted):
    way, file = path
    return _WAYS[way](str(file), inputs, wanted)


def _defaults(file, inputs, wanted, **settings):
    module = MNN.nn.load_module_from_file(file, list(inputs), wanted, **settings)
    return forward(module, inputs, wanted)


def _names(file, inputs, wanted):
    info = MNN.nn.load_module_from_file(file, [], []).get_info()
    return {"inputs": info["inputNames"], "outputs": info["outputNames"]}


def _in_turn(file, inputs, wanted):
    module = MNN.nn.load_module_from_file(file, [], [])
    return {turn: forward(module, {"x": given}, ["y"])["y"] for turn, given in inputs.items()}


def _low_memory(file, inputs, wanted):
    return _defaults(file, inputs, wanted, memory_mode=MNN.expr.MemoryMode.Low)


def _host_tensor(like, values):
    shape, order = like.getShape(), like.getDimensionType()
    return MNN.Tensor(shape, MNN.Halide_Type_Float, np.ascontiguousarray(values), order)


def _session(file, inputs, wanted):
    interpreter = MNN.Interpreter(file)
    session = interpreter.createSession({"numThread": 2})
    for name, given in inputs.items():
        tensor = interpreter.getSessionInput(session, name)
        assert tensor.getShape() == given.shape
        tensor.copyFrom(_host_tensor(tensor, given))
    interpreter.runSession(session)
    results = {}
    for name, tensor in interpreter.getSessionOutputAll(session).items():
        host = _host_tensor(tensor, np.zeros(tensor.getShape(), np.float32))
        tensor.copyToHostTensor(host)
        results[name] = np.array(host.getNumpyData())
    return results


_WAYS = {
    "defaults": _defaults,
    "names": _names,
    "in turn": _in_turn,
    "low memory": _low_memory,
    "session": _session,
}
