"""ONNX's official node cases, in every target's runtime: right, or refused by name."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from poolbuild.errors import ModelError
from poolbuild.ir.running import run_graph
from tests.support.compiling import EVERY_TARGET, Artifact, assert_close, read
from tests.support.official_cases import is_pooling, official_cases

# It counts the overhang in the divisor, which PyTorch, Caffe and onnxruntime all don't.
RULED_AGAINST = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
RANK_6 = "test_maxunpool_export_4d"
PINNED = Path(__file__).parents[1] / "data" / "official_cases.txt"


def pinned(target):
    """A line names a case that passes, and then any targets that refuse it."""
    lines = (line.split() for line in PINNED.read_text().splitlines())
    return {name for name, *refusing in lines if target not in refusing}


def outcomes(cases, folder, run):
    """The names of the wrong cases, and the errors of the refused ones."""
    wrong, refused = {}, {}
    for case in cases:
        path = folder / f"{case.name}.onnx"
        onnx.save(case.model, path)
        try:
            results = run(path, case.inputs)
            for name, expected in case.outputs.items():
                assert_close(
                    results[name], expected, 1e-3 if expected.dtype == np.float16 else 2e-4
                )
        except ModelError as error:
            refused[case.name] = str(error)
        except Exception as error:
            wrong[case.name] = " ".join(repr(error).split())[:300]
    return wrong, refused


def in_target(target):
    return lambda path, inputs: Artifact(path, target).run(inputs)


def in_reference(path, inputs):
    graph = read(path).graph()
    values = run_graph(graph, inputs)
    return {port.name: values[port.name].astype(port.dtype) for port in graph.outputs}


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_the_66_pooling_cases(target, tmp_path):
    cases = list(filter(is_pooling, official_cases()))
    wrong, refused = outcomes(cases, tmp_path, in_target(target))
    assert len(cases) >= 66
    assert list(wrong) == [RULED_AGAINST], wrong
    assert set(refused) <= {RANK_6}, refused
    assert all("rank" in error for error in refused.values())


@pytest.mark.parametrize("target", ["reference", *EVERY_TARGET])
@pytest.mark.sweep
def test_no_other_case_is_wrong(target, tmp_path):
    cases = [case for case in official_cases() if not is_pooling(case)]
    wrong, refused = outcomes(
        cases, tmp_path, in_reference if target == "reference" else in_target(target)
    )
    print(f"{target}: {len(cases) - len(refused)} of {len(cases)} pass, the rest are refused")
    print(*(f"{name}: {error}" for name, error in refused.items()), sep="\n")
    assert wrong == {}
    assert len(refused) < len(cases) / 3
    assert {name: refused[name] for name in pinned(target) & set(refused)} == {}
    # Releases of onnx add and rename a few cases.
    passing = {case.name for case in cases} - set(refused)
    print(f"{target}: these newly pass:", *sorted(passing - pinned(target)))
    assert len(passing ^ pinned(target)) < 20, f"update {PINNED.name}: {passing ^ pinned(target)}"
