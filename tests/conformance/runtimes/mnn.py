"""MNN's Module API, as an app gets it when it sets nothing."""

import MNN

from poolbuild.verify.runtimes.mnn import forward


def run(path, inputs, wanted):
    return forward(MNN.nn.load_module_from_file(str(path), list(inputs), wanted), inputs, wanted)
