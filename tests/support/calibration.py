"""Watching a project calibrate, and building it as two unlike machines would."""

import shutil

from poolbuild import Observer, build_models


class _Calibrations(Observer):
    def __init__(self):
        self.seen = []

    def calibrating(self, model, done, total):
        self.seen.append((model, done, total))


def calibrations(project):
    observer = _Calibrations()
    assert build_models(root=project.root, observer=observer).ok
    return observer.seen


def built_on_two_processors(project, names, folder):
    """The outputs with old instructions and one thread, and with this processor's and two."""
    from numpy._core._multiarray_umath import __cpu_dispatch__

    plain = {"NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__), "OPENBLAS_CORETYPE": "Nehalem"}
    outputs = []
    # Alone, a model has both threads for its samples.
    for env, runs in [
        (plain, [["--jobs=1"]]),
        ({}, [["--jobs=2", f"--model=models/{name}.onnx"] for name in names]),
    ]:
        shutil.rmtree(project.output, ignore_errors=True)
        env = {**env, "POOLBUILD_CACHE_DIR": str(folder / f"cache{len(outputs)}")}
        for flags in runs:
            project.poolbuild("build", *flags, env=env)
        outputs.append(project.outputs())
    return outputs
