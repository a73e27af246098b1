"""Compiling a source file without the engine, and running what was saved."""

import atexit
import functools
import itertools
import platform
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from poolbuild.compiler.compile import compile_model
from poolbuild.errors import ModelError
from poolbuild.jobs import (
    ArtifactOptions,
    ArtifactRequest,
    CompileJob,
    ReadOptions,
    SizeRange,
    Source,
    SourceFile,
    VerifyJob,
)
from poolbuild.project import constant_values, size_values
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.survey import external_locations
from poolbuild.sources import FORMAT_BY_EXTENSION, SOURCES
from poolbuild.targets import GENERAL_TARGETS, TARGETS
from poolbuild.verify.runtimes.runtime_process import Runtime
from poolbuild.verify.verdicts import verify_artifacts
from tests.support.arm import ArmRuntime, OnArm
from tests.support.packages import check_package

_serial = itertools.count()

_IS_LINUX_X86 = (sys.platform, platform.machine()) == ("linux", "x86_64")
_IS_NEW_MAC = platform.machine() == "arm64" and platform.mac_ver()[0] >= "26"
# Where one has a wheel, it must be installed.
_HAS_WHEEL = {
    "circle": sys.version_info < (3, 13) and sys.platform == "linux",
    "aimodel": sys.version_info < (3, 15) and (_IS_LINUX_X86 or _IS_NEW_MAC),
}


def needs_runtime(target):
    reason = f"the runtime of {target} has no wheel for this Python"
    return pytest.mark.skipif(not _HAS_WHEEL.get(target, True), reason=reason)


EVERY_TARGET = [pytest.param(target, marks=needs_runtime(target)) for target in GENERAL_TARGETS]
RUNNABLE_TARGETS = [target for target in GENERAL_TARGETS if _HAS_WHEEL.get(target, True)]
WRITABLE_TARGETS = [
    target for target in GENERAL_TARGETS if target != "aimodel" or find_spec("coreai")
]
FLEXIBLE_TARGETS = [target for target in RUNNABLE_TARGETS if target not in ("mlmodel", "circle")]


def source_of(path):
    kind = FORMAT_BY_EXTENSION[path.suffix]
    paths = {"graph": path}
    if kind == "onnx":
        paths |= {f"external:{name}": path.parent / name for name in external_locations(path)}
    elif SOURCES[kind].weights_extension and (
        found := sorted(
            path.parent.glob(f"*{SOURCES[kind].weights_extension}"),
            key=lambda p: p.stem != path.stem,
        )
    ):
        paths["weights"] = found[0]
    return Source(kind, {role: SourceFile(p, p.name) for role, p in paths.items() if p.exists()})


def read_options_of(shapes=None, **options):
    """The options that are for reading. The rest are passed over.

    `shapes` maps an input to one shape, as a tuple, or to a list of them. A size within a shape
    may be (low, high) or (low, high, step). `sizes` and `constants` may be the settings' tables.
    """
    listed = {name: s if isinstance(s, list) else [s] for name, s in (shapes or {}).items()}
    input_shapes = tuple(
        (name, tuple(tuple(map(_size, shape)) for shape in choices))
        for name, choices in listed.items()
    )
    own = {key: value for key, value in options.items() if key in ReadOptions._fields}
    if isinstance(own.get("sizes"), dict):
        own["sizes"] = size_values.sizes(own["sizes"])
    if isinstance(own.get("constants"), dict):
        own["constants"] = constant_values.constants(own["constants"])
    return ReadOptions(input_shapes=input_shapes, **own)


def _size(size):
    return SizeRange(*size) if isinstance(size, tuple) else size


def options_of(shapes=None, **options):
    """The options that are for an artifact. Those for reading are passed over."""
    return ArtifactOptions(**{k: v for k, v in options.items() if k not in ReadOptions._fields})


def read(path, **options):
    return read_model(source_of(path), read_options_of(**options))


@functools.cache
def runtime(module):
    process = ArmRuntime(module) if isinstance(module, OnArm) else Runtime(module)
    atexit.register(process.close)
    return process


class Artifact:
    """A saved artifact, in fp32 unless the options say otherwise."""

    def __init__(self, source, target, folder=None, pool=None, files=None, **options):
        self.target = target
        self.path = Path(folder or source.parent) / f"artifact{next(_serial)}.{target}"
        self.request = ArtifactRequest(
            target, self.path, options_of(**{"precision": "fp32", **options}), pool
        )
        found = source_of(source)
        found.files.update(files or {})
        self.job = CompileJob(found, read_options_of(**options), (self.request,))
        self.description, (self.made,), _ = compile_model(self.job)
        if isinstance(self.made, ModelError):
            raise self.made
        if target == "mlpackage":
            check_package(self.path)

    def verdict(self):
        (verdict,) = verify_artifacts(
            VerifyJob(self.job.source, self.job.read_options, self.job.requests)
        )
        return verdict

    def run(self, inputs, process=None):
        """Takes and returns tensors by their source names."""
        fed = {own: inputs[name] for name, own in self.made.inputs.items()}
        wanted = list(self.made.outputs.values())
        results = (process or runtime(TARGETS[self.target].runtime)).run(self.path, fed, wanted)
        return {name: results[own] for name, own in self.made.outputs.items()}


def assert_close(actual, expected, tolerance=1e-4, label=""):
    """Within `tolerance` of the largest expected value. Some formats make a scalar a vector."""
    actual, expected = (np.atleast_1d(x).astype(np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape, label
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, 0, tolerance * peak + 1e-7, err_msg=label)


def assert_outputs_close(actual, expected, tolerance=1e-4):
    assert set(actual) == set(expected)
    for name, value in expected.items():
        assert_close(actual[name], value, tolerance, name)
