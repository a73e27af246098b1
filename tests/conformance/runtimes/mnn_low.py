"""MNN's Module API with the precision "low", which is fp16 arithmetic from ARMv8.2 on."""

import MNN

from poolbuild.verify.runtimes.mnn import forward


def run(path, inputs, wanted):
    low = MNN.expr.PrecisionMode.Low
    module = MNN.nn.load_module_from_file(str(path), list(inputs), wanted, precision_mode=low)
    return forward(module, inputs, wanted)
