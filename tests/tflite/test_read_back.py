"""Every conformance case that is written as tflite is read again, and is still right."""

import numpy as np
import pytest

from poolbuild.errors import ModelError
from tests.conformance.back_ends import BACK_ENDS
from tests.conformance.cases import CASES, SERIES, series
from tests.conformance.judging import outcome_of
from tests.support.compiling import Artifact


def faults_of(cases, back_end, folder):
    """Also gives the number of cases that were written."""
    faults, written = {}, 0
    for number, (name, write) in enumerate(cases.items()):
        (own := folder / str(number)).mkdir()
        trial = write(own)
        try:
            artifact = Artifact(trial.path, "tflite", own, **trial.options)
        except ModelError:
            continue
        written += 1
        for run in trial.runs:
            names = artifact.made.inputs, artifact.made.outputs
            inputs, outputs = (
                {new: values[old] for old, new in side.items() if old in values}
                for side, values in zip(names, run, strict=True)
            )
            shapes = {key: np.shape(x) for key, x in inputs.items() if np.ndim(x) and np.size(x)}
            again = trial._replace(
                path=artifact.path, runs=[(inputs, outputs)], options={"shapes": shapes}
            )
            if fault := "".join(outcome_of(again, BACK_ENDS[back_end], own)):
                faults[name] = fault
    return faults, written


@pytest.mark.parametrize(
    "back_end",
    [
        pytest.param("reference", marks=pytest.mark.sweep),
        pytest.param("tflite", marks=pytest.mark.corpus),
    ],
)
def test_cases(back_end, tmp_path):
    faults, written = faults_of(CASES, back_end, tmp_path)
    assert faults == {}
    assert written > 0.95 * len(CASES)


@pytest.mark.corpus
@pytest.mark.parametrize("name", SERIES)
def test_series(name, tmp_path):
    faults, written = faults_of(series(name), "reference", tmp_path)
    assert faults == {}
    assert written > 0.5 * len(series(name))
