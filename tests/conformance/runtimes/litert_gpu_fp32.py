"""LiteRT's GPU, for an app that sets `enforce_f32`."""

from functools import partial

from tests.conformance.runtimes import litert_gpu

run = partial(litert_gpu.run, in_fp32=True)
