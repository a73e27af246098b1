import subprocess
import sys

PROGRAM = """
import sys
from poolbuild.engine.execute.quick_numpy import import_numpy

import_numpy()
assert not [name for name in sys.modules if name.startswith("numpy._typing")]
import numpy, numpy.typing, onnx

assert numpy.typing.NDArray is not list
print(numpy.linalg.svd(numpy.eye(2) * 3).S.sum())
"""


def test_numpy_works_and_later_imports_get_its_real_aliases():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("6.0\n", "")
