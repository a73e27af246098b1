"""`off_accelerator` against what LiteRT's log says that it did."""

import pytest

from poolbuild.errors import ModelError
from poolbuild.verify.runtimes import litert_gpu
from tests.conformance.cases import CASES, SERIES, series
from tests.conformance.refusals import pinned
from tests.support.compiling import Artifact

pytestmark = pytest.mark.gpu


def disagreement(write, folder, **options):
    trial = write(folder)
    try:
        artifact = Artifact(trial.path, "tflite", folder, **trial.options, **options)
    except ModelError:
        return ""
    made, (feeds, _) = artifact.made, trial.runs[0]
    fed = {own: feeds[name] for name, own in made.inputs.items()}
    found = litert_gpu.accelerated(artifact.path, fed, list(made.outputs.values()), in_fp32=False)
    off = [op for layer in made.contents["off_accelerator"] for op in layer["ops"]]
    ops, said = made.contents["ops"], f"{off} against {found.declined}, {found.shares}"
    has_blocks = bool({"IF", "WHILE"} & ops.keys())
    if (found.is_used and not found.shares and not has_blocks) != (not off):
        return f"whether it is whole: {said}"
    if not {*found.declined} <= {*off, "DEQUANTIZE"}:
        return f"which ops it declines: {said}"
    # The log has one count for each subgraph and size, and leaves out the weights' own ops.
    is_counted = found.shares and not has_blocks and not any(trial.options.values())
    on_the_gpu = sum(ops.values()) - len(off)
    if is_counted and "DEQUANTIZE" not in ops and found.shares != [on_the_gpu]:
        return f"how many it runs, which should be {on_the_gpu}: {said}"
    return ""


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("name", [x for x in CASES if "tflite" not in pinned().get(x, ())])
def test_case(name, precision, tmp_path):
    assert disagreement(CASES[name], tmp_path, precision=precision) == ""


@pytest.mark.parametrize("name", SERIES)
def test_series(name, tmp_path):
    found = {case: disagreement(write, tmp_path) for case, write in series(name).items()}
    assert {case: text for case, text in found.items() if text} == {}
