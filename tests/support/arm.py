"""Running a runtime's module in the aarch64 Python that `.ci/install-arm` makes."""

import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from poolbuild.verify.runtimes.runtime_process import Runtime

PYTHON = Path(__file__).parents[2] / ".work/arm/python"


class OnArm(NamedTuple):
    """Stands for a module's name, wherever the tests take that of a runtime."""

    name: str


class ArmRuntime(Runtime):
    """One process for many files, since Python takes seconds to start under qemu."""

    def _start(self):
        if not PYTHON.exists():
            raise FileNotFoundError(f"{PYTHON} is missing: run `make test-arm`")
        with mock.patch.object(sys, "executable", str(PYTHON)):
            return super()._start()

    def call(self, function, *arguments):
        """Any function of the module."""
        return self._call(function, *arguments)
