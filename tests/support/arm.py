"""Running a runtime's module in the aarch64 Python that `.ci/install-arm` makes."""

import os
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from poolbuild.verify.runtimes.runtime_process import Runtime

PYTHON = Path(__file__).parents[2] / ".work/arm/python"
# For QEMU_CPU. Both have fp16 and dot products, and runtimes have other int8 kernels for i8mm.
CPUS = {"dot": "neoverse-n1", "i8mm": "max,sve=off,sme=off,pauth=off"}


class OnArm(NamedTuple):
    """Stands for a module's name, wherever the tests take that of a runtime."""

    name: str
    cpu: str = "dot"


class ArmRuntime(Runtime):
    """One process for many files, since Python takes seconds to start under qemu."""

    def __init__(self, module):
        super().__init__(module.name)
        self._cpu = CPUS[module.cpu]

    def _start(self):
        if not PYTHON.exists():
            raise FileNotFoundError(f"{PYTHON} is missing: run `make test-arm`")
        with (
            mock.patch.object(sys, "executable", str(PYTHON)),
            mock.patch.dict(os.environ, QEMU_CPU=self._cpu),
        ):
            return super()._start()

    def call(self, function, *arguments):
        """Any function of the module."""
        return self._call(function, *arguments)
