import pytest

from tests.support.compiling import Artifact, assert_close, read
from tests.support.pool_cases import CASE_FILES, case_arrays, load_cases, write_case


@pytest.mark.parametrize("file", CASE_FILES)
@pytest.mark.sweep
def test_every_recorded_case_is_right_in_half_precision(file, tmp_path):
    for case in load_cases(file):
        given, expected = case_arrays(case)
        artifact = Artifact(write_case(case, tmp_path), "mlpackage", precision="fp16")
        assert_close(artifact.run({"x": given})["y"], expected, 3e-3, case["id"])


def test_there_is_a_warning_wherever_onnxruntime_disagrees(tmp_path):
    for case in load_cases("onnx_pooling"):
        model = read(write_case(case, tmp_path))
        if case["onnxruntime"] != "agrees":
            assert "onnxruntime" in model.warnings[0], case["id"]
            assert model.runtime_objection
        elif "auto_pad" not in case["attrs"]:
            assert not model.warnings, case["id"]
