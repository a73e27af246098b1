"""LiteRT with the GPU and the CPU allowed, as an app gets it when it sets nothing else."""

from poolbuild.verify.runtimes.litert_gpu import accelerated

# Among the results: what the GPU made of the file.
OUTCOME = "the GPU's outcome"


def run(path, inputs, wanted, in_fp32=False):
    outcome = accelerated(path, inputs, wanted, in_fp32=in_fp32)
    return outcome.tensors | {OUTCOME: outcome._replace(tensors={})}
