"""Small nets at the values and the shapes where runtimes and rewrites go wrong."""

import numpy as np

from tests.conformance.judging import Trial
from tests.support.onnx_nets import Net, run_onnxruntime

EDGES = {}
LOWEST = float(np.finfo(np.float32).min)


def edge(function=None, *, opset=22, judge=run_onnxruntime, tolerance=2e-4, **options):
    """The function gives the net's outputs. `net.more` takes inputs to change for more runs."""

    def register(build):
        def write(folder):
            net = Net(opset)
            net.more = []
            path = net.save(folder, *build(net))
            runs = [net.feeds | changes for changes in ({}, *net.more)]
            return Trial(path, [(feeds, judge(path, feeds)) for feeds in runs], options, tolerance)

        EDGES[build.__name__] = write
        return build

    return register(function) if function else register


def given(net, values, name="x", dtype="f"):
    array = np.array(values, dtype)
    return net.input(array.shape, name, array)


def each_pair(net, values, dtype="f"):
    a, b = np.meshgrid(*[np.array(values, dtype)] * 2)
    return given(net, a.ravel(), "a", dtype), given(net, b.ravel(), "b", dtype)
